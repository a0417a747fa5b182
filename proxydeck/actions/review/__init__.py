"""The review of the state that a plan would leave. It sees no verb, so the same edit always gets the same answer."""
