"""Request limits and retention periods of one server."""

MAX_UPLOAD_BYTES = 1_000_000_000
MAX_DURATION_SECONDS = 15 * 60
MAX_FILES_PER_REQUEST = 200
MAX_IMAGES_PER_SESSION = 500
MAX_STORED_UPLOADS = 2000  # over all pages; each keeps a preview and face crops in memory
CONCURRENCY_LIMIT = 2
MAX_QUEUED_REQUESTS = 64
IDLE_TIMEOUT_SECONDS = 5 * 60  # a page that has not polled for this long has its scans stopped
RETENTION_SECONDS = 55 * 60
CLEANUP_INTERVAL_SECONDS = 60
