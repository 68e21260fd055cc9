"""Following each pass over a DataLoader, so that a snapshot can hold it and a new run take it up.

| File | Job |
|---|---|
| `streams` | Reading and setting the generators that a loader can draw from |
| `workers` | The same inside a worker, and the way to ask for it |
| `passes` | What is noted while a program takes batches |
| `books` | The loaders of one lock |
| `saving` | Turning that into a snapshot's entries |
| `rebuilding` | Making an iterator stand where an entry says |
| `resuming` | Handing the entries to their loaders |
| `other_ranks` | Making do with an entry that another rank has saved |
| `plans` | Telling whether a restored program skips batches or begins anew |
| `invariance` | `lock(worker_invariant=True)` |
| `hooks` | The patches that call all these |
"""
