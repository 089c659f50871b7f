package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/tier"
)

// shareType is the type that ListGroups gives a share group.
const shareType = "share"

// addGroups adds the committed offsets. A group that cannot be read goes in
// GroupErrs: leaving it out silently would imply that it has no offsets.
func (c *Client) addGroups(ctx context.Context, state *State) {
	var err error
	state.groups, err = c.admin.ListGroups(ctx)
	if err != nil {
		state.GroupErrs = append(state.GroupErrs, fmt.Errorf("listing consumer groups: %w", err))
	}
	var names []string
	for _, group := range state.groups.Sorted() {
		if group.GroupType != shareType {
			names = append(names, group.Group)
		}
	}
	replies := c.admin.FetchManyOffsets(ctx, names...)
	for _, group := range names {
		if err := state.setCommitted(group, replies); err != nil {
			state.GroupErrs = append(state.GroupErrs, groupError(group, err))
		} else {
			state.groupsRead[group] = true
		}
	}
}

var errGroupNotInReply = errors.New("the broker's reply lacks the group")

func groupError(group string, err error) error {
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return fmt.Errorf("this user lacks DESCRIBE on group %q", group)
	}
	return fmt.Errorf("reading the offsets of group %q: %w", group, err)
}

func (s *State) setCommitted(group string, replies kadm.FetchOffsetsResponses) error {
	reply, answered := replies[group]
	switch {
	case !answered:
		return errGroupNotInReply
	case errors.Is(reply.Err, kerr.GroupIDNotFound): // just deleted, or of a type that commits no offsets
		return nil
	case reply.Err != nil:
		return reply.Err
	}
	for _, o := range reply.Fetched.Sorted() {
		switch t := s.Topics[o.Topic]; {
		case t == nil:
		case o.Err != nil:
			return o.Err
		case o.At >= 0:
			if t.Groups[group] == nil {
				t.Groups[group] = map[int32]tier.GroupOffset{}
			}
			t.Groups[group][o.Partition] = tier.GroupOffset{Offset: o.At, Metadata: o.Metadata}
		}
	}
	return nil
}

// AddShareGroups adds the positions of share groups, which commit no offsets and
// are in no snapshot. One that cannot be read goes in GroupErrs, and so does a
// group of a type that this release does not know.
func (c *Client) AddShareGroups(ctx context.Context, state *State) {
	for _, group := range state.groups.Sorted() {
		var err error
		switch group.GroupType {
		case "", "classic", "consumer", "streams":
			// OffsetFetch has given their positions. Brokers before Kafka 3.8 name no type.
		case shareType:
			err = c.addShareGroup(ctx, state, group.Group)
		default:
			err = fmt.Errorf("this release of tierlog does not know its type, %q", group.GroupType)
		}
		if err != nil {
			state.GroupErrs = append(state.GroupErrs, groupError(group.Group, err))
		}
	}
}

// addShareGroup asks for one group, because the admin client gives up on every
// group if one is denied.
func (c *Client) addShareGroup(ctx context.Context, state *State, group string) error {
	replies, err := within(ctx, contactTimeout, func(ctx context.Context) (kadm.DescribedShareGroupsOffsets, error) {
		return c.admin.DescribeShareGroupOffsets(ctx, group)
	})
	reply, answered := replies[group]
	switch {
	case err != nil:
		return err
	case !answered:
		return errGroupNotInReply
	case reply.Err != nil:
		return reply.Err
	}
	for name, partitions := range reply.Offsets {
		t := state.Topics[name]
		if t == nil {
			continue
		}
		t.ShareGroups[group] = map[int32]int64{}
		for number, o := range partitions {
			if o.Err != nil {
				return o.Err
			}
			if o.StartOffset >= 0 {
				t.ShareGroups[group][number] = o.StartOffset
			}
		}
	}
	return nil
}
