{{/* The newest version of MutatingAdmissionPolicy that the cluster serves, if any. */}}
{{- define "numafit.admissionPolicyApi" -}}
{{- $api := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
    {{- $api = printf "admissionregistration.k8s.io/%s" . }}
  {{- end }}
{{- end }}
{{- $api }}
{{- end }}
{{- $api := include "numafit.admissionPolicyApi" . }}
{{- if and .Values.scheduler.enabled .Values.scheduler.namespaceLabel $api }}
{{- $name := printf "%s.%s.opt-in" .Release.Namespace .Release.Name -}}
# It does not look at whether our scheduler is up. That would take a Deployment as a parameter, and
# the API server stops following those for good once their policy is uninstalled.
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "numafit.selector" (list . "scheduler") | nindent 4 }}
spec:
  failurePolicy: Ignore  # a pod that we cannot judge goes to the default scheduler
  reinvocationPolicy: IfNeeded  # a webhook may set resources after us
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
    # The others gain little from us, and so should not wait while our scheduler is down.
    - name: may-be-pinned-or-asks-for-us
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          string(container.?resources.?limits.?cpu.orValue("")).matches("^[1-9][0-9]*$")
          && container.resources.requests.cpu == container.resources.limits.cpu)
        || ["numafit/require", "numafit/gang-size"].exists(key, key in object.metadata.?annotations.orValue({}))
  mutations:
    # ApplyConfiguration fails on a pod that repeats an environment variable.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [
            JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote .Values.scheduler.name }}},
            has(object.metadata.annotations)
              ? JSONPatch{op: "add", path: "/metadata/annotations/numafit~1opted-in-by", value: "namespace"}
              : JSONPatch{op: "add", path: "/metadata/annotations", value: {"numafit/opted-in-by": "namespace"}}
          ]
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "numafit.selector" (list . "scheduler") | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources:
    namespaceSelector:
      matchLabels: {numafit/scheduler: {{ quote .Values.scheduler.name }}}
      matchExpressions:  # our scheduler cannot place itself
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    objectSelector:
      matchExpressions:
        - {key: numafit/scheduler, operator: NotIn, values: [default-scheduler]}
{{- end }}
