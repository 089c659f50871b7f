package gateway

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/replay"
	"github.com/tierlog/tierlog/tier"
)

func TestFetchPiecesAreKmsgsBytesWithoutACopy(t *testing.T) {
	batches := bytes.Repeat([]byte("batch"), 100)
	empty, full := kmsg.NewFetchResponseTopicPartition(), kmsg.NewFetchResponseTopicPartition()
	empty.Partition, empty.ErrorCode, empty.HighWatermark, empty.RecordBatches = 1, 9, -1, []byte{}
	full.Partition, full.HighWatermark, full.LastStableOffset, full.LogStartOffset, full.RecordBatches = 2, 30, 20, 10, batches
	full.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 4, FirstOffset: 15}}
	resp := &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{
		{Topic: "a", Partitions: []kmsg.FetchResponseTopicPartition{full, empty}}, {Topic: "b"}, {Topic: "c", Partitions: []kmsg.FetchResponseTopicPartition{full}},
	}}
	req := &kmsg.FetchRequest{}
	for _, topic := range resp.Topics {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: topic.Topic, Partitions: make([]kmsg.FetchRequestTopicPartition, len(topic.Partitions))})
	}
	answer := replay.Wanted{
		PartitionID: tier.PartitionID{Partition: 2}, HighWatermark: 30, LastStable: 20, Start: 10, Batches: record.Batches{batches[:7], batches[7:]},
		Aborted: []record.AbortedTxn{{ProducerID: 4, FirstOffset: 15}},
	}
	wanted := []replay.Wanted{answer, {PartitionID: tier.PartitionID{Partition: 1}, ErrorCode: 9, HighWatermark: -1, LastStable: -1, Start: -1}, answer}
	for resp.Version = 4; resp.Version <= 12; resp.Version++ {
		req.Version = resp.Version
		pieces := fetchPieces([]byte("head"), req, wanted)
		if got, want := bytes.Join(pieces, nil), resp.AppendTo([]byte("head")); !bytes.Equal(got, want) {
			t.Errorf("version %d:\n got %x\nwant %x", resp.Version, got, want)
		}
		if &pieces[1][0] != &batches[0] {
			t.Errorf("version %d copies the batches", resp.Version)
		}
	}
}

// script is a client that sends its bytes and hangs up.
type script struct {
	net.Conn
	sent io.Reader
}

func (s script) Read(p []byte) (int, error)    { return s.sent.Read(p) }
func (script) Write(p []byte) (int, error)     { return len(p), nil }
func (script) SetReadDeadline(time.Time) error { return nil }
func (script) RemoteAddr() net.Addr            { return &net.TCPAddr{} }
func (script) Close() error                    { return nil }

// FuzzRequests sends a stream of bytes as a stranger or as a user. Nothing may
// panic, outlast the client, or keep memory.
func FuzzRequests(f *testing.F) {
	s := newSite(f, Options{Users: testUsers(f)})
	handshake := func(version int16, mechanism string) []byte {
		return encode(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism})
	}
	for _, req := range everyRequest("orders") {
		f.Add(encode(req), !isLogin(req))
	}
	f.Add(slices.Concat(encode(fetchOf("orders", 0, 100)), encode(fetchOf("orders", 1<<40, 1<<30))), true)
	f.Add(append(handshake(0, "PLAIN"), "\x00\x00\x00\x09\x00bob\x000123"...), false)
	f.Add(append(handshake(0, "SCRAM-SHA-256"), "\x00\x00\x00\x0cn,,n=bob,r=x\x00\x00\x00\x11c=biws,r=x,p=AAAA"...), false)
	f.Fuzz(func(t *testing.T, data []byte, signedIn bool) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		// The hang-up comes late, or it would cut short every request.
		c := s.newConn(script{sent: io.MultiReader(bytes.NewReader(data), lateEOF{})})
		if signedIn {
			c.user = s.opts.Users().find("a=l,ice")
		}
		_ = c.serve(ctx)
		c.close()
		if ctx.Err() != nil && len(data) < bufferBytes {
			t.Error("a request outlasted its client")
		}
		// A read that was under way gives its memory back when it ends. Groups keep theirs.
		for s.budget.InUse() > s.groups.MemoryInUse() {
			if ctx.Err() != nil {
				t.Fatalf("%d bytes are still held", s.budget.InUse())
			}
			time.Sleep(time.Millisecond)
		}
	})
}

type lateEOF struct{}

func (lateEOF) Read([]byte) (int, error) {
	time.Sleep(200 * time.Microsecond)
	return 0, io.EOF
}
