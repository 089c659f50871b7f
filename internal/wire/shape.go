package wire

import (
	"math"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shape walks a request without decoding it, to count its topics, partitions, groups and other
// elements. One byte of a request can decode into hundreds, so its memory is admitted by that count.
type shape struct {
	kbin.Reader
	version  int16
	flexible bool
	elements int64
}

// countElements returns at least the number of elements in a request, from after its client id.
// It reports false if it finds the request malformed. It knows the versions that the gateway and the proxy decode.
func countElements(req kmsg.Request, body []byte) (elements int64, ok bool) {
	s := &shape{Reader: kbin.Reader{Src: body}, version: req.GetVersion(), flexible: req.IsFlexible()}
	s.tags()
	switch req.(type) {
	case *kmsg.ApiVersionsRequest, *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest, *kmsg.HeartbeatRequest, *kmsg.InitProducerIDRequest:
		return int64(len(body)) / 8, true // these have no arrays, and a tagged field is small
	}
	if !s.walkRecordRequest(req) && !s.walkGroupRequest(req) {
		return int64(len(body)), true // clients never send large ones
	}
	s.tags()
	return s.elements, s.Ok()
}

// walkRecordRequest reports whether req is one of the large requests about topics.
func (s *shape) walkRecordRequest(req kmsg.Request) bool {
	switch req.(type) {
	case *kmsg.MetadataRequest:
		s.structs(func() { s.since(10, 16); s.text() })
		s.since(4, 1)
		s.between(8, 10, 1)
		s.since(8, 1)
	case *kmsg.FetchRequest:
		s.walkFetch()
	case *kmsg.ListOffsetsRequest:
		s.Span(4)
		s.since(2, 1)
		s.partitions(func() { s.Span(12); s.since(4, 4) })
		s.since(10, 4)
	case *kmsg.DeleteRecordsRequest:
		s.partitions(func() { s.Span(12) })
		s.Span(4)
	case *kmsg.ProduceRequest:
		s.textSince(3)
		s.Span(6)
		s.partitions(func() { s.Span(4); s.bytes() })
	case *kmsg.DescribeConfigsRequest:
		s.structs(func() { s.Span(1); s.text(); s.array(s.text) })
		s.since(1, 1)
		s.since(3, 1)
	default:
		return false
	}
	return true
}

func (s *shape) walkFetch() {
	topic := func() { s.Span(16) }
	if s.version < 13 {
		topic = s.text
	}
	s.between(0, 14, 4)
	s.Span(13)
	s.since(7, 8)
	s.structs(func() {
		topic()
		s.structs(func() { s.Span(16); s.since(5, 8); s.since(9, 4); s.since(12, 4) })
	})
	if s.version >= 7 {
		s.structs(func() { topic(); s.array(func() { s.Span(4) }) })
	}
	s.textSince(11)
}

// walkGroupRequest reports whether req is one of the large requests about groups.
func (s *shape) walkGroupRequest(req kmsg.Request) bool {
	switch req.(type) {
	case *kmsg.FindCoordinatorRequest:
		if s.version < 4 {
			s.text()
			s.since(1, 1)
		} else {
			s.Span(1)
			s.array(s.text)
		}
	case *kmsg.JoinGroupRequest:
		s.text()
		s.Span(4)
		s.since(1, 4)
		s.text()
		s.textSince(5)
		s.text()
		s.structs(func() { s.text(); s.bytes() })
		s.textSince(8)
	case *kmsg.SyncGroupRequest:
		s.member()
		s.textSince(3)
		s.textSince(5)
		s.textSince(5)
		s.structs(func() { s.text(); s.bytes() })
	case *kmsg.OffsetCommitRequest:
		if s.version == 0 {
			s.text()
		} else {
			s.member()
		}
		s.textSince(7)
		s.between(2, 4, 8)
		s.partitions(func() { s.Span(12); s.between(1, 1, 8); s.since(6, 4); s.text() })
	case *kmsg.OffsetFetchRequest:
		group := func() { s.text(); s.partitionNumbers() }
		if s.version < 8 {
			group()
		} else {
			s.structs(group)
		}
		s.since(7, 1)
	case *kmsg.OffsetDeleteRequest:
		s.text()
		s.partitionNumbers()
	case *kmsg.DescribeGroupsRequest:
		s.array(s.text)
		s.since(3, 1)
	case *kmsg.DeleteGroupsRequest:
		s.array(s.text)
	default:
		return false
	}
	return true
}

// member skips a group's name, a generation and a member id.
func (s *shape) member() {
	s.text()
	s.Span(4)
	s.text()
}

// partitions skips an array of topics, each with its name and an array of partitions.
func (s *shape) partitions(partition func()) {
	s.structs(func() { s.text(); s.structs(partition) })
}

func (s *shape) partitionNumbers() {
	s.structs(func() { s.text(); s.array(func() { s.Span(4) }) })
}

func (s *shape) structs(fields func()) { s.array(func() { fields(); s.tags() }) }

func (s *shape) array(element func()) {
	length := s.ArrayLen
	if s.flexible {
		length = s.CompactArrayLen
	}
	for n := length(); n > 0 && s.Ok(); n-- {
		s.elements++
		element()
	}
}

func (s *shape) tags() {
	if !s.flexible {
		return
	}
	for n := s.Uvarint(); n > 0 && s.Ok(); n-- {
		s.elements++
		s.Uvarint()
		s.Span(int(s.Uvarint()))
	}
}

// text skips a string, which may be null.
func (s *shape) text() {
	if s.flexible {
		s.CompactNullableBytes()
	} else {
		s.Span(max(int(s.Int16()), 0))
	}
}

func (s *shape) bytes() {
	if s.flexible {
		s.CompactNullableBytes()
	} else {
		s.NullableBytes()
	}
}

func (s *shape) textSince(version int16) {
	if s.version >= version {
		s.text()
	}
}

// since skips a field of the given size that requests have from a version on.
func (s *shape) since(version int16, size int) { s.between(version, math.MaxInt16, size) }

func (s *shape) between(first, last int16, size int) {
	if first <= s.version && s.version <= last {
		s.Span(size)
	}
}
