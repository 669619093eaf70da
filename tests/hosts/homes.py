"""Filling a scratch home folder, and telling whether it changed."""

import os


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def snapshot(folder):
    """Every folder, link and file with its mode, except Sutler's own state."""

    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_dir() or (path.read_bytes(), path.stat().st_mode)

    paths = (path for path in folder.rglob("*") if not path.relative_to(folder).parts[0].startswith(".sutler"))
    return {str(path.relative_to(folder)): content(path) for path in paths}
