{{- /*
A template, since Helm never upgrades what is in crds/. Kept on uninstall, since deleting a CRD deletes
every model.
*/}}
{{- $crd := required "files/batchedmodels.yaml is missing" (.Files.Get "files/batchedmodels.yaml") | fromYaml }}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{ merge $crd $keep | toYaml }}
