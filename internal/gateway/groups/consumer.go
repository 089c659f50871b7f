package groups

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumerType is the protocol type whose bytes name topics. Bytes that cannot be
// read pass as they are: only the user who sent them is ever shown them.
const consumerType = "consumer"

// subscription takes the topics that the caller may not see out of a member's
// metadata, and with them the assignor's own data, which may repeat them.
func (c Caller) subscription(protocolType string, data []byte) []byte {
	var s kmsg.ConsumerMemberMetadata
	if protocolType != consumerType || s.ReadFrom(data) != nil {
		return data
	}
	named := len(s.Topics) + len(s.OwnedPartitions)
	s.Topics = slices.DeleteFunc(s.Topics, func(topic string) bool { return !c.sees(topic) })
	s.OwnedPartitions = slices.DeleteFunc(s.OwnedPartitions, func(p kmsg.ConsumerMemberMetadataOwnedPartition) bool { return !c.sees(p.Topic) })
	if named == len(s.Topics)+len(s.OwnedPartitions) {
		return data
	}
	s.UserData = nil
	return s.AppendTo(nil)
}

// assignment is subscription for an assignment.
func (c Caller) assignment(protocolType string, data []byte) []byte {
	var a kmsg.ConsumerMemberAssignment
	if protocolType != consumerType || a.ReadFrom(data) != nil {
		return data
	}
	named := len(a.Topics)
	a.Topics = slices.DeleteFunc(a.Topics, func(t kmsg.ConsumerMemberAssignmentTopic) bool { return !c.sees(t.Topic) })
	if named == len(a.Topics) {
		return data
	}
	a.UserData = nil
	return a.AppendTo(nil)
}

// sameTopics overlooks what a consumer forgets in a restart, such as what it owned.
func sameTopics(protocolType string, before, after []byte) bool {
	var a, b kmsg.ConsumerMemberMetadata
	if protocolType != consumerType || a.ReadFrom(before) != nil || b.ReadFrom(after) != nil {
		return bytes.Equal(before, after)
	}
	slices.Sort(a.Topics)
	slices.Sort(b.Topics)
	return slices.Equal(a.Topics, b.Topics)
}
