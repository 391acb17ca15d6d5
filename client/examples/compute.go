// The column means of an array of any size, whatever the server's limit on messages. The server
// asks for boxes of it, and the client only slices. From the root of the checkout, on Debian:
//
//	apt-get install golang-go golang-google-grpc-dev golang-github-golang-protobuf-1-5-dev \
//	  protobuf-compiler protoc-gen-go protoc-gen-go-grpc
//	mkdir -p build/go/src
//	protoc -Iproto --go_out=build/go/src --go-grpc_out=build/go/src proto/tdreduce/v1/*.proto
//	GO111MODULE=off GOPATH=$PWD/build/go:/usr/share/gocode go run client/examples/compute.go
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"math"
	"os"

	"google.golang.org/grpc"
	pb "tdreduce/v1"
)

const rows, columns = 1 << 13, 1536

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	array := make([]float32, rows*columns)
	for i := range array {
		array[i] = float32(i/columns - 2*(i%columns))
	}
	address := os.Getenv("TDREDUCE_SERVER")
	if address == "" {
		address = "127.0.0.1:50051"
	}
	client := pb.NewReductionServiceClient(must(grpc.Dial(address, grpc.WithInsecure())))
	call := must(client.Compute(context.Background()))

	// The request has a shape and no elements. If a Send fails, the next Recv tells why.
	tensor := &pb.Tensor{Dtype: pb.Dtype_DTYPE_FLOAT32, Shape: []int64{rows, columns}}
	firstDim := &pb.Axes{Kind: &pb.Axes_Dims{Dims: &pb.Dims{Values: []int64{0}}}}
	call.Send(&pb.ComputeRequest{Kind: &pb.ComputeRequest_Reduce{Reduce: &pb.ReduceRequest{
		Input:      &pb.Value{Kind: &pb.Value_Tensor{Tensor: tensor}},
		Reductions: []*pb.Reduction{{Op: pb.Op_OP_MEAN, Axes: firstDim}},
	}}})

	means := make([]float32, columns)
	for {
		switch reply := must(call.Recv()).Kind.(type) {
		case *pb.ComputeResponse_Wanted:
			var data []byte
			for _, box := range reply.Wanted.Boxes {
				for row := box.Start[0]; row < box.Start[0]+box.Shape[0]; row++ {
					for _, x := range array[row*columns+box.Start[1]:][:box.Shape[1]] {
						data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
					}
				}
			}
			reply.Wanted.Data = data
			call.Send(&pb.ComputeRequest{Kind: &pb.ComputeRequest_Boxes{Boxes: reply.Wanted}})
		case *pb.ComputeResponse_Results:
			data := reply.Results.Data
			for _, box := range reply.Results.Boxes {
				for i := box.Start[0]; i < box.Start[0]+box.Shape[0]; i++ {
					means[i], data = math.Float32frombits(binary.LittleEndian.Uint32(data)), data[4:]
				}
			}
		case *pb.ComputeResponse_InputRead:
			call.CloseSend()
		case *pb.ComputeResponse_Summary: // Only now do the results count.
			fmt.Println(means)
			return
		}
	}
}
