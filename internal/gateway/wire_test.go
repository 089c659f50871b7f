package gateway

import (
	"bytes"
	"context"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/replay"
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
		Partition: 2, HighWatermark: 30, LastStable: 20, Start: 10, Batches: record.Batches{batches[:7], batches[7:]},
		Aborted: []record.AbortedTxn{{ProducerID: 4, FirstOffset: 15}},
	}
	wanted := []replay.Wanted{answer, {Partition: 1, ErrorCode: 9, HighWatermark: -1, LastStable: -1, Start: -1}, answer}
	for resp.Version = 4; resp.Version <= 12; resp.Version++ {
		req.Version = resp.Version
		pieces, _ := fetchPieces([]byte("head"), req, wanted)
		if got, want := bytes.Join(pieces, nil), resp.AppendTo([]byte("head")); !bytes.Equal(got, want) {
			t.Errorf("version %d:\n got %x\nwant %x", resp.Version, got, want)
		}
		if &pieces[1][0] != &batches[0] {
			t.Errorf("version %d copies the batches", resp.Version)
		}
	}
}

// elementsOf counts the elements of every array in a decoded value.
func elementsOf(v reflect.Value) (n int64) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += elementsOf(v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := range v.Len() {
			n += 1 + elementsOf(v.Index(i))
		}
	}
	return n
}

// checkCount compares countElements with what kmsg decodes, and returns both.
func checkCount(t *testing.T, h header, body []byte) (counted, decoded int64, ok bool) {
	req := kmsg.RequestForKey(h.key)
	req.SetVersion(h.version)
	counted, ok = countElements(req, body)
	if !ok || counted > 1<<16 {
		return counted, 0, ok // the gateway would not decode it
	}
	r := kbin.Reader{Src: body}
	if req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	_ = req.ReadFrom(r.Src) // a request that fails midway has its arrays too
	decoded = elementsOf(reflect.ValueOf(req).Elem())
	if _, shaped := countElements(req, nil); !shaped && decoded > counted {
		t.Errorf("%T v%d has %d elements, and %d were counted", req, h.version, decoded, counted)
	}
	return counted, decoded, ok
}

func TestTheElementsOfEveryRequestAreCountedBeforeItIsDecoded(t *testing.T) {
	for _, req := range everyRequest("orders") {
		h, body, err := parseHeader(encode(req)[4:])
		must(t, err)
		counted, decoded, ok := checkCount(t, h, body)
		// A request that is walked is found malformed if it is cut, and is counted exactly but for a tagged field.
		if _, unwalked := countElements(req, body[:max(len(body)-1, 0)]); !ok || counted < decoded || !unwalked && counted > decoded+1 {
			t.Errorf("%T v%d has %d elements, and %d were counted: %v", req, h.version, decoded, counted, ok)
		}
	}
}

// FuzzRequestParser checks that no request decodes into more elements than were admitted for it.
func FuzzRequestParser(f *testing.F) {
	server := &Server{apis: supportedAPIs()}
	for _, req := range everyRequest("orders") {
		f.Add(encode(req)[4:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if h, body, err := parseHeader(frame); err == nil && server.supports(h.key, h.version) {
			checkCount(t, h, body)
		}
	})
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
