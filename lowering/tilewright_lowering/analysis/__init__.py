"""Facts about `tile` IR that several passes need. Nothing here changes the IR."""
