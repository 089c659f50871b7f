package groups

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

// offsetReplyBytes is the memory of one offset in a reply, without its metadata.
const offsetReplyBytes = 96

// topic is the topic that currently has a name. It is zero if there is no such topic.
type topic struct {
	id         string
	partitions int32
}

// resolve looks up those of the names that the caller may see.
func (c *Coordinator) resolve(ctx context.Context, names []string, caller Caller) (map[string]topic, error) {
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !caller.Allowed(name) || logdir.CheckTopicName(name) != nil })
	found := make([]topic, len(names))
	lookups, ctx := errgroup.WithContext(ctx)
	lookups.SetLimit(16)
	for i, name := range names {
		lookups.Go(func() error {
			id, partitions, err := c.opts.Lookup(ctx, name)
			if errors.Is(err, tier.ErrNotArchived) {
				return nil
			}
			found[i] = topic{id, partitions}
			return err
		})
	}
	err := lookups.Wait()
	topics := map[string]topic{}
	for i, name := range names {
		topics[name] = found[i]
	}
	return topics, err
}

// keepAlive keeps the members that may share the caller's connection alive until
// resume, since their heartbeats wait behind its request.
func (c *Coordinator) keepAlive(group, id string, caller Caller) (resume func(), err *kerr.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var stalled []*member
	g, err := c.findGroup(group, caller)
	if g != nil {
		for _, m := range g.members {
			if m.id == id || id == "" && m.clientID == caller.ClientID && m.host == caller.Host {
				m.stalled++
				stalled = append(stalled, m)
			}
		}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, m := range stalled {
			m.stalled--
			if g.members[id] == m {
				g.renewSession(m)
			}
		}
	}, err
}

// mayCommit checks the sender of a commit. One that is not a member may commit only
// while the group has no members. mu must be held.
func (c *Coordinator) mayCommit(req *kmsg.OffsetCommitRequest, caller Caller) *kerr.Error {
	g, err := c.findGroup(req.Group, caller)
	if err != nil || g == nil && (req.Generation < 0 || req.Version == 0) {
		return err
	}
	_, err = g.currentMember(req.MemberID, req.InstanceID, req.Generation)
	if err == nil && g.state == completing {
		return kerr.RebalanceInProgress
	}
	return err
}

func (c *Coordinator) commit(ctx context.Context, req *kmsg.OffsetCommitRequest, caller Caller) kmsg.Response {
	var topics map[string]topic
	resume, err := c.keepAlive(req.Group, req.MemberID, caller)
	defer resume()
	if err == nil {
		err = c.authorize(ctx, req.Group, caller)
	}
	if err == nil {
		var names []string
		for _, t := range req.Topics {
			names = append(names, t.Topic)
		}
		var cause error
		topics, cause = c.resolve(ctx, names, caller)
		if cause != nil {
			err = c.unavailable(req.Group, cause)
		}
	}
	resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
	var commits []tier.CommittedOffset
	var accepted []*kmsg.OffsetCommitResponseTopicPartition
	for _, t := range req.Topics {
		partitions := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			out := &partitions[i]
			out.Partition = p.Partition
			switch {
			case !caller.mayUse(t.Topic):
				out.ErrorCode = kerr.TopicAuthorizationFailed.Code
			case err != nil:
				out.ErrorCode = err.Code
			case p.Partition < 0 || p.Partition >= topics[t.Topic].partitions:
				out.ErrorCode = kerr.UnknownTopicOrPartition.Code
			case len(orEmpty(p.Metadata)) > maxOffsetMetadata:
				out.ErrorCode = kerr.OffsetMetadataTooLarge.Code
			default:
				id := tier.PartitionID{Topic: t.Topic, TopicID: topics[t.Topic].id, Partition: p.Partition}
				commits, accepted = append(commits, tier.CommittedOffset{PartitionID: id, Offset: p.Offset, Metadata: orEmpty(p.Metadata)}), append(accepted, out)
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: partitions})
	}
	if len(commits) > 0 {
		err = c.store(ctx, req, caller, commits)
	}
	for _, out := range accepted {
		out.ErrorCode = code(err)
	}
	return resp
}

// store checks the generation and queues the commits under one lock, so that a
// partition's former owner cannot write after its new owner.
func (c *Coordinator) store(ctx context.Context, req *kmsg.OffsetCommitRequest, caller Caller, commits []tier.CommittedOffset) *kerr.Error {
	c.mu.Lock()
	if err := c.mayCommit(req, caller); err != nil {
		c.mu.Unlock()
		return err
	}
	b, err := c.enqueue(req.Group, caller.User, commits)
	c.noteUse(req.Group)
	c.mu.Unlock()
	if err == nil {
		select {
		case <-b.done:
			err = b.err
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	switch {
	case errors.Is(err, errOwned):
		return caller.refuse(req.Group)
	case err != nil:
		return c.unavailable(req.Group, err)
	}
	return nil
}

// visibleOffsets returns the group's offsets in the current histories of the caller's topics.
func (c *Coordinator) visibleOffsets(ctx context.Context, group string, caller Caller) (map[string]map[int32]tier.CommittedOffset, *kerr.Error) {
	resume, refusal := c.keepAlive(group, "", caller)
	defer resume()
	if refusal == nil {
		refusal = c.authorize(ctx, group, caller)
	}
	if refusal != nil {
		return nil, refusal
	}
	all, err := c.committed(ctx, group)
	if err != nil {
		return nil, c.unavailable(group, err)
	}
	var names []string
	for id := range all {
		names = append(names, id.Topic)
	}
	topics, err := c.resolve(ctx, names, caller)
	if err != nil {
		return nil, c.unavailable(group, err)
	}
	found := map[string]map[int32]tier.CommittedOffset{}
	for id, o := range all {
		if t := topics[id.Topic]; t.partitions > 0 && t.id == id.TopicID {
			if found[id.Topic] == nil {
				found[id.Topic] = map[int32]tier.CommittedOffset{}
			}
			found[id.Topic][id.Partition] = o
		}
	}
	return found, nil
}

func (c *Coordinator) fetch(ctx context.Context, req *kmsg.OffsetFetchRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
	if req.Version < 8 {
		resp.Topics, resp.ErrorCode = c.fetchGroup(ctx, req.Group, req.Topics, req.Topics == nil && req.Version >= 2, caller)
		return resp
	}
	asked := map[string]bool{}
	for _, g := range req.Groups {
		if asked[g.Group] {
			continue // a repeated name would multiply the reply
		}
		asked[g.Group] = true
		var wanted []kmsg.OffsetFetchRequestTopic
		for _, t := range g.Topics {
			wanted = append(wanted, kmsg.OffsetFetchRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
		}
		topics, errorCode := c.fetchGroup(ctx, g.Group, wanted, g.Topics == nil, caller)
		out := kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: errorCode}
		for _, t := range topics {
			converted := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				converted.Partitions = append(converted.Partitions, kmsg.OffsetFetchResponseGroupTopicPartition(p))
			}
			out.Topics = append(out.Topics, converted)
		}
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

// fetchGroup repeats the group's error in each partition, where old versions and
// some clients look: they would take a bare -1 for "no offset".
func (c *Coordinator) fetchGroup(ctx context.Context, group string, wanted []kmsg.OffsetFetchRequestTopic, all bool, caller Caller) (topics []kmsg.OffsetFetchResponseTopic, errorCode int16) {
	found, err := c.visibleOffsets(ctx, group, caller)
	if err == nil {
		size := 0
		for _, partitions := range found {
			for _, o := range partitions {
				size += len(o.Metadata) + offsetReplyBytes
			}
		}
		err = c.reserve(ctx, group, size, caller)
	}
	if err != nil {
		found = nil
	}
	if all {
		for _, name := range slices.Sorted(maps.Keys(found)) {
			wanted = append(wanted, kmsg.OffsetFetchRequestTopic{Topic: name, Partitions: slices.Sorted(maps.Keys(found[name]))})
		}
	}
	for _, t := range wanted {
		out, refusal := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}, err
		if !caller.mayUse(t.Topic) {
			refusal = cmp.Or(err, kerr.TopicAuthorizationFailed)
		}
		for _, n := range t.Partitions {
			o, ok := found[t.Topic][n]
			if ok {
				// Only the first mention gets the metadata, or repeats would multiply the reply.
				found[t.Topic][n] = tier.CommittedOffset{Offset: o.Offset}
			} else {
				o.Offset = -1
			}
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: n, Offset: o.Offset, LeaderEpoch: -1, Metadata: new(o.Metadata), ErrorCode: code(refusal)})
		}
		topics = append(topics, out)
	}
	return topics, code(err)
}
