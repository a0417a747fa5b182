"""Moving traffic without failing a transaction: the fence, and all that is done before and after its pause."""
