"""What `capability_consider` knows about tasks. It needs no registry and no model.

- `task` reads a task: its action, its thing, and the files and addresses that it names. `words.toml` is its vocabulary.
- `own_work` tells what an agent does with no tool, `products` the services that a task names, `jobs` what does its job.
- `evidence` scores what is already connected, and uses the model's cosines when it is given them.
- `access` gives the access and settings of an add, `trust` what a candidate says of itself, `apis` an OpenAPI document.
"""
