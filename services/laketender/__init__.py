"""Apache Hudi table services on Arrow, with no JVM."""
