package groups

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/tier"
)

func (c *Coordinator) deleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DeleteGroupsResponse)
	resp.Groups = make([]kmsg.DeleteGroupsResponseGroup, len(req.Groups))
	for i, group := range req.Groups {
		err := c.mayDelete(ctx, group, caller)
		if err == nil {
			err = c.deleteGroup(ctx, group, time.Time{})
		}
		if err == nil {
			c.opts.Logger.Info("deleted a group", "group", group, "user", caller.User, "client", caller.Host)
		}
		resp.Groups[i] = kmsg.DeleteGroupsResponseGroup{Group: group, ErrorCode: code(err)}
	}
	return resp
}

// mayDelete refuses another user's group, and one without an owner that has offsets in topics
// that the caller may not see.
func (c *Coordinator) mayDelete(ctx context.Context, group string, caller Caller) *kerr.Error {
	if err := c.authorize(ctx, group, caller); err != nil || caller.User == "" {
		return err
	}
	c.mu.Lock()
	owned := c.owners[group].user == caller.User
	c.mu.Unlock()
	if owned {
		return nil
	}
	all, err := c.committed(ctx, group)
	if err != nil {
		return c.unavailable(group, err)
	}
	for id := range all {
		if !caller.Allowed(id.Topic) {
			return caller.refuse(group)
		}
	}
	return nil
}

// deleteGroup deletes a group without members, unless unusedSince is set and it was used after that.
func (c *Coordinator) deleteGroup(ctx context.Context, group string, unusedSince time.Time) *kerr.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, used := c.used[group]
	if c.groups[group] != nil || !unusedSince.IsZero() && (used || c.pending[group] != nil) {
		return kerr.NonEmptyGroup
	}
	var stored bool
	err := c.whileDeleting(group, func() (err error) {
		stored, err = c.archive.DeleteGroup(ctx, group, unusedSince)
		return err
	})
	if err != nil {
		return err
	}
	c.forgetOwner(group)
	c.stored.listed = time.Time{}
	if l := c.pending[group]; l != nil {
		c.dropKept(l)
		delete(c.pending, group)
	} else if !stored {
		return kerr.GroupIDNotFound
	}
	return nil
}

// whileDeleting calls remove while the group takes no commit. mu must be held, and is released meanwhile.
func (c *Coordinator) whileDeleting(group string, remove func() error) *kerr.Error {
	if l := c.pending[group]; c.deleting[group] || l != nil && l.writing {
		return kerr.CoordinatorLoadInProgress
	}
	c.deleting[group] = true
	c.mu.Unlock()
	err := remove()
	c.mu.Lock()
	delete(c.deleting, group)
	switch {
	case isRefusal(err):
		c.opts.Logger.Warn("the archive refuses to delete a group's offsets: allow writes and deletes under groups/", "group", group, "error", err)
		return kerr.GroupAuthorizationFailed
	case err != nil:
		return c.unavailable(group, err)
	}
	return nil
}

func (c *Coordinator) deleteOffsets(ctx context.Context, req *kmsg.OffsetDeleteRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetDeleteResponse)
	found, err := c.visibleOffsets(ctx, req.Group, caller)
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[req.Group]
	if err == nil && g == nil && len(found) == 0 {
		err = kerr.GroupIDNotFound
	}
	if err != nil {
		resp.ErrorCode = err.Code
		return resp
	}
	subscribed := g.subscribedTopics()
	var doomed []tier.PartitionID
	for _, t := range req.Topics {
		out := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		var refusal *kerr.Error
		if !caller.mayUse(t.Topic) {
			refusal = kerr.TopicAuthorizationFailed
		} else if subscribed(t.Topic) {
			refusal = kerr.GroupSubscribedToTopic
		}
		for _, p := range t.Partitions {
			if o, ok := found[t.Topic][p.Partition]; ok && refusal == nil {
				doomed = append(doomed, o.PartitionID)
			}
			out.Partitions = append(out.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code(refusal)})
		}
		resp.Topics = append(resp.Topics, out)
	}
	if len(doomed) == 0 {
		return resp
	}
	if err := c.whileDeleting(req.Group, func() error { return c.archive.DeleteOffsets(ctx, req.Group, doomed) }); err != nil {
		resp.ErrorCode, resp.Topics = err.Code, nil
	} else if l := c.pending[req.Group]; l != nil {
		for _, id := range doomed {
			c.release(l.kept, id)
		}
	}
	return resp
}

// subscribedTopics tells the topics that a member may be reading. g may be nil.
func (g *group) subscribedTopics() func(topic string) bool {
	topics, unknown := map[string]bool{}, false
	if g != nil {
		for _, m := range g.members {
			var subscription kmsg.ConsumerMemberMetadata
			unknown = unknown || g.protocolType != consumerType || subscription.ReadFrom(m.protocols[0].Metadata) != nil
			for _, topic := range subscription.Topics {
				topics[topic] = true
			}
		}
	}
	return func(topic string) bool { return unknown || topics[topic] }
}
