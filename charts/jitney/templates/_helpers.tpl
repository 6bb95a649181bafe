{{- define "jitney.name" -}}
{{ .Release.Name | trunc 54 | trimSuffix "-" }}-operator
{{- end }}

{{- define "jitney.selector" -}}
app.kubernetes.io/name: jitney-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "jitney.labels" -}}
{{ include "jitney.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
