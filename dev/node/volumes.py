"""Keeps a pod's volumes as folders."""

from pathlib import Path

from dev.node.api import Api, ApiError, Json, path_of
from dev.node.sources import PodSpecError, field_of, read_keys


class Volumes:
    def __init__(self, api: Api, folder: Path) -> None:
        self.folders: dict[str, Path] = {}
        self.token: str | None = None
        self._api = api
        self._folder = folder

    async def sync(self, pod: Json) -> None:
        """Create the volumes, or bring them up to date with their ConfigMaps and Secrets."""
        for volume in pod["spec"].get("volumes", []):
            try:
                self.folders[volume["name"]] = await self._sync(pod, volume)
            except (ApiError, PodSpecError) as error:
                raise PodSpecError(f'volume "{volume["name"]}": {error}') from error

    async def _sync(self, pod: Json, volume: Json) -> Path:
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"])
        if "persistentVolumeClaim" in volume:
            return await self._claimed(pod, volume["persistentVolumeClaim"]["claimName"])
        folder = self._folder.joinpath(volume["name"])
        folder.mkdir(parents=True, exist_ok=True)
        if "emptyDir" not in volume:
            files: dict[str, bytes] = {}
            for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
                files |= await self._files(pod, source)
            _replace_files(folder, files)
        return folder

    async def _claimed(self, pod: Json, name: str) -> Path:
        claim = await self._api.call("GET", path_of(pod, "persistentvolumeclaims", name))
        volume = await self._api.call("GET", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
        if "hostPath" not in volume["spec"]:
            raise PodSpecError("the stand-in node supports only hostPath PersistentVolumes")
        return Path(volume["spec"]["hostPath"]["path"])

    async def _files(self, pod: Json, source: Json) -> dict[str, bytes]:
        if "downwardAPI" in source:
            return {item["path"]: field_of(pod, item).encode() for item in source["downwardAPI"]["items"]}
        if wanted := source.get("serviceAccountToken"):
            self.token = self.token or await self._request_token(pod, wanted["expirationSeconds"])
            return {wanted["path"]: self.token.encode()}
        for kind, resource in (("configMap", "configmaps"), ("secret", "secrets")):
            if ref := source.get(kind):
                name = ref.get("name") or ref["secretName"]
                keys = await read_keys(self._api, pod, resource, name, ref.get("optional", False))
                if "items" in ref:
                    return {item["path"]: keys[item["key"]] for item in ref["items"] if item["key"] in keys}
                return keys
        raise PodSpecError("the stand-in node does not support this kind of volume")

    async def _request_token(self, pod: Json, seconds: int) -> str:
        # It is never renewed: the API server extends the token that it mounts by default to a year.
        owner = {"kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
        account = path_of(pod, "serviceaccounts", pod["spec"]["serviceAccountName"])
        request = {"spec": {"expirationSeconds": seconds, "boundObjectRef": owner}}
        return str((await self._api.call("POST", f"{account}/token", request))["status"]["token"])


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            # Renamed into place, so that a reader never sees half a file.
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = folder / "..draft"
            draft.write_bytes(content)
            draft.replace(path)
    for path in list(folder.rglob("*")):
        if path.is_file() and str(path.relative_to(folder)) not in files:
            path.unlink()
