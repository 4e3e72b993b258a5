"""`served probe`: throwaway homes, and pointing each client at served."""
