"""Why kubelet rejected a pod. Its own message seldom names the resource, so the model is asked."""

from numafit.cluster.node import MirroredNode
from numafit.kube.objects import ClusterPod
from numafit.kubelet.rejection import OUT_OF
from numafit.scheduling.report import Rejection


def rejection_of(pod: ClusterPod, node: MirroredNode | None, as_of: str) -> Rejection:
    """`as_of` says how old the rejection is: "rejection" if it has just happened, else "now"."""
    reason = pod.status_reason or ""
    if reason.startswith(OUT_OF):
        return Rejection(reason, pod.status_message, reason.removeprefix(OUT_OF), None, "rejection")
    if node and node.spec:
        # Kubelet most likely met it before the pods that were bound later, but need not have.
        bound = list(node.pods)
        later = bound[bound.index(pod.uid) :] if pod.uid in node.pods else [pod.uid]
        for without in ({*later}, {pod.uid}):
            state = node.replay(node.spec, without).state
            prediction = state.admit(pod.request, pod.spacer_cpus).prediction
            if prediction and prediction.rejected == reason and prediction.rejected_resource:
                resource, cause = prediction.rejected_resource, prediction.message
                return Rejection(reason, pod.status_message, resource, cause, as_of)
    return Rejection(reason, pod.status_message, None, None, as_of)
