# One agent on each node.
apiVersion: v1
kind: Namespace
metadata:
  name: cloudpulse
  labels:
    # The baseline level forbids hostPID and hostPath.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cloudpulse
  namespace: cloudpulse
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cloudpulse}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cloudpulse}
    spec:
      # To see the jobs' processes.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Where NVIDIA's runtime is not the node's default:
      # runtimeClassName: nvidia
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      # For the last alerts and reports.
      terminationGracePeriodSeconds: 120
      containers:
        - name: cloudpulse
          image: IMAGE
          args: [watch, --all, --output, /var/lib/cloudpulse, --prometheus, "0.0.0.0:9464", --quiet]
          env:
            # Reports and metrics name the node, and not this pod.
            - name: CLOUDPULSE_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # Every GPU shows in NVML, and none is claimed, where NVIDIA's runtime accepts this from such a pod.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            # A GET would count as the scrape that an ended job waits for.
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            # containerd lets this group read the pods' logs.
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The jobs' steps, errors and names.
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: log-links, mountPath: /var/log/containers, readOnly: true}
            # Throttling, memory limits and OOM kills.
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: recordings, mountPath: /var/lib/cloudpulse}
      volumes:
        - {name: pod-logs, hostPath: {path: /var/log/pods, type: Directory}}
        - {name: log-links, hostPath: {path: /var/log/containers, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: recordings, emptyDir: {}}
