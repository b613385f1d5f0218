{{- if .Values.mesh.enabled }}
{{- $name := .Release.Name }}
{{- $labels := toJson (dict "app.kubernetes.io/name" "cloopd" "app.kubernetes.io/instance" $name) }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
automountServiceAccountToken: {{ .Values.runs.enabled }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ $labels }}
  ports:
    - {name: udp, port: 7433, protocol: UDP}
    - {name: tcp, port: 7433, protocol: TCP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $name }}}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ $labels }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ $name }}}
spec:
  replicas: 3
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector: {matchLabels: {{ $labels }}}
  template:
    metadata: {labels: {{ $labels }}}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "cloopd.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.mesh.nodeSelector }}
      tolerations: {{ toJson .Values.mesh.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ $labels }}}}
      containers:
        - {{- include "cloopd.container" . | nindent 10 }}
          # Once there is an invite, even the first voter joins, so one that loses its volume founds no second mesh.
          # The first process is a shell, since it has to collect the shims that outlive a daemon.
          command:
            - sh
            - -c
            - |
              trap 'kill $!; wait $!; exit' TERM
              until [ -s /join/invite ] || [ "$POD" = {{ $name }}-0 ]; do sleep 1 & wait; done
              if [ -s /join/invite ]; then how=--join=@/join/invite; else how=--new; fi
              cloopd up $how --name "$POD" --advertise "$POD.{{ $name }}.{{ .Release.Namespace }}.svc:7433" "$@" &
              wait $!
            - sh
          args: {{ concat (list "--listen=:7433" "--engine=none" "--roaming=false" "--allow-in-cluster" (printf "--slots=%v" .Values.mesh.slots)) .Values.mesh.args | toJson }}
          env:
            - {name: CLOOP_DIR, value: /data/node}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {containerPort: 7433, protocol: UDP}
            - {containerPort: 7433, protocol: TCP}
          readinessProbe: {tcpSocket: {port: 7433}, periodSeconds: 2}
          resources: {{ toJson .Values.mesh.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: join, mountPath: /join, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: join, secret: {secretName: {{ $name }}-join, optional: true}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson .Values.mesh.storageClassName }}
        resources: {requests: {storage: {{ .Values.mesh.storage }}}}
{{- end }}
