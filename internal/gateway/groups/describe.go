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
	g, err := c.findGroup(name, caller)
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
		out.Members[i].ProtocolMetadata = caller.filterSubscription(out.ProtocolType, m.ProtocolMetadata)
		out.Members[i].MemberAssignment = caller.filterAssignment(out.ProtocolType, m.MemberAssignment)
	}
	out.ErrorCode = code(err)
	if g != nil || err != nil {
		return out
	}
	found, err := c.visibleOffsets(ctx, name, caller)
	out.ErrorCode, out.State = code(err), dead
	if len(found) > 0 {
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
	for name, l := range c.pending {
		for id := range l.kept {
			idle[name] = append(idle[name], id.Topic)
		}
	}
	for name, g := range c.groups {
		delete(idle, name)
		if g.user == caller.User {
			listed[name] = kmsg.ListGroupsResponseGroup{ProtocolType: g.protocolType, GroupState: g.state}
		}
	}
	c.mu.Unlock()
	for name, topics := range idle {
		if slices.ContainsFunc(topics, caller.Allowed) {
			listed[name] = kmsg.ListGroupsResponseGroup{ProtocolType: consumerType, GroupState: empty}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		g := listed[name]
		g.Group, g.GroupType = name, "classic"
		if matchesFilter(req.StatesFilter, g.GroupState) && matchesFilter(req.TypesFilter, g.GroupType) {
			resp.Groups = append(resp.Groups, g)
		}
	}
	return resp
}

func matchesFilter(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(s string) bool { return strings.EqualFold(s, value) })
}
