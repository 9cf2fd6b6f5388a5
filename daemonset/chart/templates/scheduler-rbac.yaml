{{- if .Values.scheduler.enabled }}
{{- $own := printf "%s:%s:wake-pods" .Release.Namespace .Release.Name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "numafit.metadata" (list . "scheduler") | nindent 2 }}
---
# For the annotation that wakes a waiting pod. Bindings and Events are system:kube-scheduler's rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $own }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- range list $own "system:kube-scheduler" "system:volume-scheduler" }}
---
{{ include "numafit.binding" (list $ "scheduler" "ClusterRoleBinding" "ClusterRole" .) }}
{{- end }}
---
{{ include "numafit.binding" (list . "scheduler" "RoleBinding" "Role" "extension-apiserver-authentication-reader" "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "numafit.metadata" (list . "scheduler" "lease") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .Release.Name }}-scheduler], verbs: [get, update]}
---
{{ include "numafit.binding" (list . "scheduler" "RoleBinding" "Role" (print .Release.Name "-lease") .Release.Namespace) }}
{{- end }}
