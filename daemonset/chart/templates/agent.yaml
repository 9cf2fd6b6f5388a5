{{- $name := include "numafit.platform" . }}
{{- $platform := get (.Files.Get "files/platforms.yaml" | fromYaml) $name }}
{{- $root := .Values.kubelet.root | default $platform.root | default "/var/lib/kubelet" | clean }}
{{- $paths := list "/sys/devices" "/sys/bus" "/sys/class" "/sys/dev" "/sys/fs/cgroup" "/var/log/containers" }}
{{- if .Values.agent.processDetail }}{{ $paths = append $paths "/proc" }}{{ end }}
{{- range .Values.kubelet.config | list | compact | default $platform.config }}
  {{- if not (hasPrefix (print $root "/") .) }}{{ $paths = append $paths . }}{{ end }}
{{- end }}
{{- $files := concat $platform.kubeconfigs .Values.kubelet.hideFiles | uniq -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "numafit.metadata" (list . "agent") | nindent 2 }}
automountServiceAccountToken: false
{{- if $files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "numafit.metadata" (list . "agent" "empty") | nindent 2 }}
data: {empty: ""}
{{- end }}
{{- if eq $name "openshift" }}
---
{{ include "numafit.binding" (list . "agent" "RoleBinding" "ClusterRole" "system:openshift:scc:privileged" .Release.Namespace) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "numafit.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "numafit.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "numafit.selector" (list . "agent") | nindent 8 }}
    spec:
      {{- include "numafit.pod" (list . .Values.agent) | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-agent
      automountServiceAccountToken: false
      hostPID: {{ .Values.agent.processDetail }}
      containers:
        - name: agent
          {{- include "numafit.image" . | nindent 10 }}
          args:
            - agent
            - --host-root=/host
            - "--host=::"
            - --state-dir=/state
            {{- with .Values.agent.pushUrl }}
            - {{ print "--push-url=" . | quote }}
            {{- end }}
            {{- with include "numafit.securityArgs" (list . "serves") }}{{ trim . | nindent 12 }}{{ end }}
            {{- with .Values.agent.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - {name: NUMAFIT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # As variables, so that `numafit doctor /host` in this pod has them too.
            {{- range $flag, $value := dict "ROOT" $root "CONFIG" .Values.kubelet.config "FLAGS" .Values.kubelet.flags }}
            {{- if $value }}
            - {name: NUMAFIT_KUBELET_{{ $flag }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: {{ include "numafit.scheme" . }}, containerPort: 9820}
          {{- include "numafit.probes" . | nindent 10 }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            {{- include "numafit.confined" . | nindent 12 }}
            runAsUser: 0  # cpu_manager_state is root's alone
            capabilities:
              drop: [ALL]
              {{- if .Values.agent.processDetail }}
              add: [SYS_PTRACE, DAC_READ_SEARCH]  # the second for processes of other users
              {{- end }}
            {{- if or .Values.security.seLinux (eq $name "openshift") }}
            seLinuxOptions: {type: spc_t}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /state}
            {{- range $index, $path := $paths }}
            - {name: host-{{ $index }}, mountPath: /host{{ $path }}, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
            # The folder, since cpu_manager_state is replaced by rename. Without propagation,
            # other pods' volumes could not unmount.
            - {name: kubelet, mountPath: /host{{ $root }}, readOnly: true, mountPropagation: HostToContainer}
            {{- range .Values.kubelet.hideFolders }}
            {{- if not (has . (default list $platform.lacks)) }}
            - {name: empty, mountPath: /host{{ $root }}/{{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range $files }}
            - {name: empty-file, mountPath: /host{{ $root }}/{{ . }}, subPath: empty, readOnly: true}
            {{- end }}
            {{- with include "numafit.securityMounts" . }}{{ trim . | nindent 12 }}{{ end }}
      volumes:
        {{- with .Values.agent.historyHostPath }}
        - {name: state, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- else }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- range $index, $path := $paths }}
        - {name: host-{{ $index }}, hostPath: {path: {{ $path }}}}
        {{- end }}
        - {name: kubelet, hostPath: {path: {{ $root }}, type: Directory}}
        - {name: empty, emptyDir: {}}
        {{- if $files }}
        - {name: empty-file, configMap: {name: {{ .Release.Name }}-empty}}
        {{- end }}
        {{- with include "numafit.securityVolumes" . }}{{ trim . | nindent 8 }}{{ end }}
