# Where each distribution keeps kubelet's configuration, and the kubeconfigs in kubelet's root.
kubeadm: {config: [], kubeconfigs: []}
gke: {config: [/home/kubernetes/kubelet-config.yaml], kubeconfigs: [kubeconfig]}
eks: {config: [/etc/kubernetes/kubelet], kubeconfigs: [kubeconfig]}
bottlerocket: {config: [/etc/kubernetes/kubelet/config], kubeconfigs: []}
aks: {config: [/etc/default/kubelet], kubeconfigs: [kubeconfig]}
k3s: {config: [/var/lib/rancher/k3s/agent/etc/kubelet.conf.d], kubeconfigs: [], lacks: [pki]}
rke2: {config: [/var/lib/rancher/rke2/agent/etc/kubelet.conf.d], kubeconfigs: [], lacks: [pki]}
openshift: {config: [/etc/kubernetes/kubelet.conf], kubeconfigs: [kubeconfig, config.json]}
microk8s:
  root: /var/snap/microk8s/common/var/lib/kubelet
  config: [/var/snap/microk8s/current/args/kubelet]
  kubeconfigs: []
  lacks: [pki]
talos: {config: [/etc/kubernetes/kubelet.yaml], kubeconfigs: []}
