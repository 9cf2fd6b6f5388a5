apiVersion: v2
name: numafit
description: See, measure and avoid L3 and NUMA fragmentation of pinned pods
version: 0.1.0
appVersion: 0.1.0
