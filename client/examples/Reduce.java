// The mean and variance of a TensorDict along dim 0. From the root of the checkout, on Debian:
//
//   apt-get install default-jdk-headless libgeronimo-annotation-1.3-spec-java libgrpc-java \
//     libguava-java libnetty-java libperfmark-java libprotobuf-java protobuf-compiler \
//     protobuf-compiler-grpc-java-plugin
//   mkdir -p build/java
//   protoc -Iproto --java_out=build/java --grpc_out=build/java \
//     --plugin=protoc-gen-grpc="$(command -v grpc_java_plugin)" proto/tdreduce/v1/*.proto
//   jars=(/usr/share/java/{geronimo-annotation-1.3-spec,guava,perfmark-api,protobuf}.jar
//     /usr/share/java/grpc-{api,context,core,netty,protobuf,protobuf-lite,stub}.jar
//     /usr/share/java/netty-{buffer,codec{,-http,-http2},common,handler,resolver,transport}.jar)
//   export CLASSPATH=$(printf %s: "${jars[@]}")build/java
//   javac -d build/java client/examples/Reduce.java
//   java Reduce

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.ByteString;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import tdreduce.v1.*;

public class Reduce {
  public static void main(String[] arguments) {
    // Elements go in as little-endian bytes, which is the fast form, or as a list.
    ByteBuffer bytes = ByteBuffer.allocate(6 * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    bytes.asFloatBuffer().put(new float[] {1, 10, 2, 20, 3, 30});
    Tensor.Builder obs = Tensor.newBuilder().setDtype(Dtype.DTYPE_FLOAT32);
    obs.addShape(3).addShape(2).setData(ByteString.copyFrom(bytes));
    Tensor.Builder reward = Tensor.newBuilder().setDtype(Dtype.DTYPE_INT32);
    reward.addShape(3).addAllIntValues(List.of(0L, 1L, 5L));

    ReduceRequest.Builder request = ReduceRequest.newBuilder();
    TensorDict.Builder dict = request.getInputBuilder().getDictBuilder().addBatchSize(3);
    dict.addEntriesBuilder().setKey("obs").getValueBuilder().setTensor(obs);
    dict.addEntriesBuilder().setKey("reward").getValueBuilder().setTensor(reward);
    for (Op op : List.of(Op.OP_MEAN, Op.OP_VAR)) {
      request.addReductionsBuilder().setOp(op).getAxesBuilder().getDimsBuilder().addValues(0);
    }
    request.getOptionsBuilder().setEncoding(Encoding.ENCODING_LISTS);

    String address = System.getenv().getOrDefault("TDREDUCE_SERVER", "127.0.0.1:50051");
    ManagedChannel channel = ManagedChannelBuilder.forTarget(address).usePlaintext().build();
    try {
      var stub = ReductionServiceGrpc.newBlockingStub(channel).withDeadlineAfter(30, SECONDS);
      for (Result result : stub.reduce(request.build()).getResultsList()) {
        for (Entry entry : result.getValue().getDict().getEntriesList()) {
          List<Double> values = entry.getValue().getTensor().getFloatValuesList();
          System.out.println(result.getName() + " " + entry.getKey() + " " + values);
        }
      }
    } finally {
      channel.shutdownNow();
    }
  }
}
