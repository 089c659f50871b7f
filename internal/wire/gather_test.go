package wire

import (
	"bufio"
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func TestAReplyOfManyPiecesArrivesWholeThroughASmallSocketBuffer(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	defer client.Close()
	server, err := listener.AcceptTCP()
	must(err)
	must(server.SetWriteBuffer(128 << 10))

	source := rand.NewChaCha8([32]byte{})
	pieces := make([][]byte, 3*maxGathered)
	for i := range pieces {
		pieces[i] = make([]byte, rand.New(source).IntN(1<<(i%16)))
		_, _ = source.Read(pieces[i]) // documented never to fail
	}
	want, written := bytes.Join(pieces, nil), make(chan error, 1)
	go func() {
		defer server.Close()
		_, err := WriteFrame(server, bufio.NewWriter(server), pieces, func() {})
		written <- err
	}()
	in := bufio.NewReader(client)
	size, err := PeekSize(in, 1<<30)
	must(err)
	got, err := io.ReadAll(in)
	must(err)
	must(<-written)
	if size != int64(len(want)) || !bytes.Equal(got[4:], want) || !bytes.Equal(bytes.Join(pieces, nil), want) {
		t.Errorf("%d bytes were announced and %d came, of %d; or the pieces have changed", size, len(got)-4, len(want))
	}
}
