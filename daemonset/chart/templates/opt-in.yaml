{{- $api := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
    {{- $api = printf "admissionregistration.k8s.io/%s" . }}
  {{- end }}
{{- end }}
{{- if and .Values.scheduler.enabled .Values.scheduler.namespaceLabel $api }}
{{- $name := printf "%s.%s.opt-in" .Release.Namespace .Release.Name -}}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "numafit.selector" (list . "scheduler") | nindent 4 }}
spec:
  failurePolicy: Ignore  # a pod that we cannot judge goes to the default scheduler
  reinvocationPolicy: IfNeeded  # a webhook may set resources after us
  paramKind: {apiVersion: apps/v1, kind: Deployment}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: names-no-other-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    - name: has-a-choice-of-nodes
      expression: >-
        !has(object.spec.nodeName)
        && !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")
    # A pod that asks for alignment or a gang waits for us. Any other comes only if it may be
    # pinned, and only while our scheduler is up.
    - name: needs-us
      expression: >-
        ["numafit/require", "numafit/gang-size"].exists(key, key in object.metadata.?annotations.orValue({}))
        || params.?status.?availableReplicas.orValue(0) > 0
        && (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          string(container.?resources.?limits.?cpu.orValue("")).matches("^[1-9][0-9]*$")
          && container.resources.requests.cpu == container.resources.limits.cpu)
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{
            metadata: Object.metadata{annotations: {"numafit/opted-in-by": "namespace"}},
            spec: Object.spec{schedulerName: {{ quote .Values.scheduler.name }}}
          }
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "numafit.selector" (list . "scheduler") | nindent 4 }}
spec:
  policyName: {{ $name }}
  paramRef:
    namespace: {{ .Release.Namespace }}
    name: {{ .Release.Name }}-scheduler
    parameterNotFoundAction: Allow
  matchResources:
    namespaceSelector:
      matchLabels: {numafit/scheduler: {{ quote .Values.scheduler.name }}}
      matchExpressions:  # our scheduler cannot place itself
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    objectSelector:
      matchExpressions:
        - {key: numafit/scheduler, operator: NotIn, values: [default-scheduler]}
{{- end }}
