"""The two kinds of folder: the engine's, with a shard for each collection, and that of `QdrantClient(path=...)`."""

from pathlib import Path

SHARD_FILE = "edge_config.json"
CLIENT_FILE, LOCK_FILE, POINTS_FILE = "meta.json", ".lock", "storage.sqlite"


def is_client_folder(folder: Path) -> bool:
    """Other programs write a meta.json too."""
    return (folder / CLIENT_FILE).is_file() and ((folder / LOCK_FILE).exists() or (folder / "collection").is_dir())


def shard_names(folder: Path) -> list[str]:
    """Those of the shards inside `folder`, or its own if it is one."""
    if (folder / SHARD_FILE).exists():
        return [folder.resolve().name]
    return [
        path.parent.name for path in folder.glob(f"*/{SHARD_FILE}") if not path.parent.name.startswith(".vecpress-")
    ]
