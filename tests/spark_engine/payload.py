"""A payload class that only Java can run: of two versions of a row, the one with the larger `value` stays."""

import hashlib
import importlib.util
import subprocess
import zipfile
from pathlib import Path

from tests.support.spark_server import bundle_of

GATE = "gate.file"
"""A Java property. While the file that it names exists, a merge leaves `<file>.reached` and waits."""
_SOURCE = """
import java.io.File;
import java.io.IOException;
import java.util.concurrent.locks.LockSupport;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.IndexedRecord;
import org.apache.hudi.common.model.OverwriteWithLatestAvroPayload;
import org.apache.hudi.common.util.Option;

public class NAME extends OverwriteWithLatestAvroPayload {
  public NAME(GenericRecord row, Comparable ordering) { super(row, ordering); }

  public NAME(Option<GenericRecord> row) { super(row); }

  @Override
  public Option<IndexedRecord> combineAndGetUpdateValue(IndexedRecord stored, Schema schema) throws IOException {
    for (String gate = System.getProperty("gate.file"); gate != null && new File(gate).exists(); ) {
      new File(gate + ".reached").createNewFile();
      LockSupport.parkNanos(200_000_000L);
    }
    Option<IndexedRecord> given = getInsertValue(schema);
    return value(given.get()) > value(stored) ? given : Option.of(stored);
  }

  private static long value(IndexedRecord row) { return (Long) ((GenericRecord) row).get("value"); }
}
"""
NAME = f"LargestValue{hashlib.sha256(_SOURCE.encode()).hexdigest()[:8]}"
OPTIONS = {
    "hoodie.datasource.write.payload.class": NAME,
    "hoodie.compaction.payload.class": NAME,
    "hoodie.write.record.merge.mode": "CUSTOM",
}


def compile_payload(hudi, folder):
    """Its jar. The judge's JVM is running already, so it is given the class directly."""
    source, jar = folder / f"{NAME}.java", folder / "our payloads.jar"
    source.write_text(_SOURCE.replace("NAME", NAME))
    sparks = Path(importlib.util.find_spec("pyspark").origin).with_name("jars")
    path = ":".join(map(str, [bundle_of(hudi.release), *sparks.glob("avro-1*.jar"), *sparks.glob("kryo-*.jar")]))
    subprocess.run(["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", path, source], check=True)
    code, name = source.with_suffix(".class").read_bytes(), NAME
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr(f"{NAME}.class", code)

    def define(spark):
        lang = spark._jvm.java.lang
        loader, methods = lang.ClassLoader.getSystemClassLoader(), lang.Class.forName("java.lang.ClassLoader")
        by_shape = {(one.getName(), one.getParameterCount()): one for one in methods.getDeclaredMethods()}

        def call(method, *arguments):
            array = spark.sparkContext._gateway.new_array(lang.Object, len(arguments))
            for index, argument in enumerate(arguments):
                array[index] = argument
            by_shape[method, len(arguments)].setAccessible(True)
            return by_shape[method, len(arguments)].invoke(loader, array)

        if call("findLoadedClass", name) is None:
            call("defineClass", name, code, 0, len(code))

    hudi.run(define)
    return jar
