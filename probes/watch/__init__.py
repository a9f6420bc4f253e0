"""The supervisor: it starts a job, listens to it, samples it, and keeps the evidence."""
