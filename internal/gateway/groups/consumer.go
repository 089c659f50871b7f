package groups

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// consumerType is the protocol type whose metadata and assignments name topics. If
// they cannot be parsed they are passed on unchanged. That is safe because they are
// shown only to the user who sent them.
const consumerType = "consumer"

// filterSubscription takes the topics that the caller may not see out of a member's
// metadata, and with them the assignor's own data, which may repeat them.
func (c Caller) filterSubscription(protocolType string, data []byte) []byte {
	var s kmsg.ConsumerMemberMetadata
	if protocolType != consumerType || s.ReadFrom(data) != nil {
		return data
	}
	named := len(s.Topics) + len(s.OwnedPartitions)
	s.Topics = slices.DeleteFunc(s.Topics, func(topic string) bool { return !c.Allowed(topic) })
	s.OwnedPartitions = slices.DeleteFunc(s.OwnedPartitions, func(p kmsg.ConsumerMemberMetadataOwnedPartition) bool { return !c.Allowed(p.Topic) })
	if named == len(s.Topics)+len(s.OwnedPartitions) {
		return data
	}
	s.UserData = nil
	return s.AppendTo(nil)
}

// filterAssignment removes the topics that the caller may not see from an assignment.
func (c Caller) filterAssignment(protocolType string, data []byte) []byte {
	var a kmsg.ConsumerMemberAssignment
	if protocolType != consumerType || a.ReadFrom(data) != nil {
		return data
	}
	named := len(a.Topics)
	a.Topics = slices.DeleteFunc(a.Topics, func(t kmsg.ConsumerMemberAssignmentTopic) bool { return !c.Allowed(t.Topic) })
	if named == len(a.Topics) {
		return data
	}
	a.UserData = nil
	return a.AppendTo(nil)
}

// sameTopics reports whether two subscriptions name the same topics. It ignores the
// fields that a restart changes, such as the owned partitions.
func sameTopics(protocolType string, before, after []byte) bool {
	var a, b kmsg.ConsumerMemberMetadata
	if protocolType != consumerType || a.ReadFrom(before) != nil || b.ReadFrom(after) != nil {
		return bytes.Equal(before, after)
	}
	slices.Sort(a.Topics)
	slices.Sort(b.Topics)
	return slices.Equal(a.Topics, b.Topics)
}
