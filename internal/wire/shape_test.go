package wire

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/integration/testenv"
)

// decodedRequests has each version of each request that is walked, as far as the gateway or the proxy
// decodes it, and two that are not walked.
func decodedRequests() (requests []kmsg.Request) {
	for key, versions := range map[kmsg.Key][2]int16{
		kmsg.Produce: {0, 9}, kmsg.Fetch: {4, 15}, kmsg.ListOffsets: {1, 11}, kmsg.Metadata: {0, 12}, kmsg.DeleteRecords: {0, 2},
		kmsg.DescribeConfigs: {0, 4}, kmsg.FindCoordinator: {0, 4}, kmsg.JoinGroup: {0, 9}, kmsg.SyncGroup: {0, 5},
		kmsg.OffsetCommit: {0, 8}, kmsg.OffsetFetch: {0, 8}, kmsg.OffsetDelete: {0, 0}, kmsg.DescribeGroups: {0, 5},
		kmsg.DeleteGroups: {0, 2}, kmsg.CreateTopics: {0, 7}, kmsg.Heartbeat: {0, 4},
	} {
		requests = append(requests, testenv.Requests(key.Int16(), versions[0], versions[1], "orders")...)
	}
	return requests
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
func checkCount(t *testing.T, h Header, body []byte) (counted, decoded int64, ok bool) {
	req := kmsg.RequestForKey(h.Key)
	req.SetVersion(h.Version)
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
		t.Errorf("%T v%d has %d elements, and %d were counted", req, h.Version, decoded, counted)
	}
	return counted, decoded, ok
}

func TestTheElementsOfEveryRequestAreCountedBeforeItIsDecoded(t *testing.T) {
	for _, req := range decodedRequests() {
		h, body, err := ParseHeader(kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)[4:])
		if err != nil {
			t.Fatal(err)
		}
		counted, decoded, ok := checkCount(t, h, body)
		// A request that is walked is found malformed if it is cut, and is counted exactly but for a tagged field.
		if _, unwalked := countElements(req, body[:max(len(body)-1, 0)]); !ok || counted < decoded || !unwalked && counted > decoded+1 {
			t.Errorf("%T v%d has %d elements, and %d were counted: %v", req, h.Version, decoded, counted, ok)
		}
	}
}

// FuzzRequestParser checks that no request decodes into more elements than were admitted for it.
func FuzzRequestParser(f *testing.F) {
	known := map[[2]int16]bool{}
	for _, req := range decodedRequests() {
		known[[2]int16{req.Key(), req.GetVersion()}] = true
		f.Add(kmsg.NewRequestFormatter().AppendRequest(nil, req, 7)[4:])
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if h, body, err := ParseHeader(frame); err == nil && known[[2]int16{h.Key, h.Version}] {
			checkCount(t, h, body)
		}
	})
}
