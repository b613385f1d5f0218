{{/* Whoever can make Pods in a namespace can read its Secrets and volumes, so each part has its own. */}}
{{- define "cloopd.namespace" -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ . }}
  labels: {pod-security.kubernetes.io/enforce: restricted}
{{- end }}

{{- define "cloopd.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65520
  runAsGroup: 65520
  fsGroup: 65520
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "cloopd.container" -}}
name: cloopd
image: {{ required "set image to one that deploy/image/build.sh has made" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
