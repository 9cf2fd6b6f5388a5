{{- define "numafit.spacerNamespace" -}}
{{ .Values.scheduler.spacerNamespace | default (print .Release.Name "-spacers") }}
{{- end }}
{{- if and .Values.scheduler.steer (not .Values.scheduler.enabled) }}
{{- fail "scheduler.steer needs scheduler.enabled=true" }}
{{- end }}
{{- if .Values.scheduler.steer }}
{{- $namespace := include "numafit.spacerNamespace" . }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "scheduler.spacerNamespace must be a namespace of its own: the chart creates and deletes it" }}
{{- end -}}
# Deleting it with the release deletes any spacer that is left.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Below -10, so that no autoscaler counts a spacer as a reason to keep or add a node.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $namespace }}
value: -100
preemptionPolicy: Never
description: For numafit's spacers, which hold a few CPUs for a moment and never run.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-spacers
  namespace: {{ $namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
{{ include "numafit.binding" (list . "scheduler" "RoleBinding" "Role" (print .Release.Name "-spacers") $namespace) }}
{{- end }}
