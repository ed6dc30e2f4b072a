"""A folder that a team works on, with the edits kept in the task state until the user applies them."""
