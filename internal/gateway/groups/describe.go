package groups

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *Coordinator) describe(ctx context.Context, req *kmsg.DescribeGroupsRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeGroupsResponse)
	asked := map[string]bool{}
	for _, name := range req.Groups {
		if !asked[name] {
			asked[name] = true
			resp.Groups = append(resp.Groups, c.describeGroup(ctx, name, caller))
		}
	}
	return resp
}

func (c *Coordinator) describeGroup(ctx context.Context, name string, caller Caller) kmsg.DescribeGroupsResponseGroup {
	out := kmsg.NewDescribeGroupsResponseGroup()
	out.Group = name
	c.mu.Lock()
	g, err := c.live(name, caller)
	if g != nil {
		out.State, out.ProtocolType = g.state, g.protocolType
		for _, m := range g.ordered() {
			described := kmsg.DescribeGroupsResponseGroupMember{MemberID: m.id, InstanceID: m.instance, ClientID: m.clientID, ClientHost: m.host}
			if g.state == stable {
				out.Protocol, described.MemberAssignment = g.protocol, m.assignment
				described.ProtocolMetadata, _ = m.metadata(g.protocol)
			}
			out.Members = append(out.Members, described)
		}
	}
	c.mu.Unlock()
	for i, m := range out.Members {
		out.Members[i].ProtocolMetadata = caller.subscription(out.ProtocolType, m.ProtocolMetadata)
		out.Members[i].MemberAssignment = caller.assignment(out.ProtocolType, m.MemberAssignment)
	}
	if out.ErrorCode = code(err); g != nil || err != nil {
		return out
	}
	found, err := c.visible(ctx, name, caller)
	if out.ErrorCode, out.State = code(err), dead; len(found) > 0 {
		out.State, out.ProtocolType = empty, consumerType
	}
	return out
}

// list shows the caller's live groups, and idle ones with offsets in the caller's topics.
func (c *Coordinator) list(ctx context.Context, req *kmsg.ListGroupsRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	idle, err := c.archive.Groups(ctx)
	if err != nil {
		if failure := c.unavailable("", err); idle == nil {
			resp.ErrorCode = failure.Code
			return resp
		}
	}
	listed := map[string]kmsg.ListGroupsResponseGroup{}
	c.mu.Lock()
	for name, l := range c.ledgers {
		for id := range l.kept {
			idle[name] = append(idle[name], id.Topic)
		}
	}
	for name, g := range c.groups {
		if delete(idle, name); g.user == caller.User {
			listed[name] = kmsg.ListGroupsResponseGroup{ProtocolType: g.protocolType, GroupState: g.state}
		}
	}
	c.mu.Unlock()
	for name, topics := range idle {
		if slices.ContainsFunc(topics, caller.sees) {
			listed[name] = kmsg.ListGroupsResponseGroup{ProtocolType: consumerType, GroupState: empty}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		g := listed[name]
		if g.Group, g.GroupType = name, "classic"; passes(req.StatesFilter, g.GroupState) && passes(req.TypesFilter, g.GroupType) {
			resp.Groups = append(resp.Groups, g)
		}
	}
	return resp
}

func passes(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(s string) bool { return strings.EqualFold(s, value) })
}
