"""Jobs that wait in a table of the database, and the workers that run them.

`queue` is the submitter's side. `worker` takes a `lease` on a job and supervises a forked
`process`, in which `attempt` runs the job's statements. `spare` warms that process in advance.

A *lease* is one attempt's exclusive right to a job, which lapses unless the worker renews it.
"""
