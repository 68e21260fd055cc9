"""The interpreter: modules, frames, objects, patches, import hooks and threads."""
