apiVersion: v2
name: numafit
description: See, measure and avoid L3 and NUMA fragmentation of pinned pods
version: 0.2.0
appVersion: 0.2.0
