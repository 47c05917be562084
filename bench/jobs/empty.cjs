// Does nothing, so that its time is Node's own start-up.
