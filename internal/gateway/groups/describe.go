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
	size := 0
	for _, m := range out.Members {
		size += memberOverhead + len(m.ProtocolMetadata) + len(m.MemberAssignment)
	}
	if failure := c.reserve(ctx, name, size, caller); failure != nil {
		out.Members, err = nil, failure
	}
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

// list shows the caller's groups, and those without an owner that have offsets in the caller's topics.
func (c *Coordinator) list(ctx context.Context, req *kmsg.ListGroupsRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
	stored, size, err := c.listStored(ctx)
	if err != nil {
		resp.ErrorCode = c.unavailable("", err).Code
		return resp
	}
	c.mu.Lock()
	size += (len(c.groups) + len(c.pending)) * storedGroupBytes
	c.mu.Unlock()
	if err := c.reserve(ctx, "", size, caller); err != nil {
		resp.ErrorCode = err.Code
		return resp
	}
	listed, idle := map[string]kmsg.ListGroupsResponseGroup{}, kmsg.ListGroupsResponseGroup{ProtocolType: consumerType, GroupState: empty}
	for _, g := range stored {
		if g.visibleTo(caller) {
			listed[g.Name] = idle
		}
	}
	c.mu.Lock()
	for name, l := range c.pending {
		if len(l.kept) > 0 && l.user == caller.User {
			listed[name] = idle
		}
	}
	for name, g := range c.groups {
		delete(listed, name)
		if g.user == caller.User {
			listed[name] = kmsg.ListGroupsResponseGroup{ProtocolType: g.protocolType, GroupState: g.state}
		}
	}
	c.mu.Unlock()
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
