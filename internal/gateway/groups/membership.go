package groups

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxProtocols = 32

// await returns the group's reply. If ctx ends first, it calls withdraw with mu held
// and returns its result.
func await[T joined | synced](ctx context.Context, c *Coordinator, wait chan T, withdraw func() T) T {
	select {
	case reply := <-wait:
		return reply
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		return withdraw()
	}
}

func (c *Coordinator) join(ctx context.Context, req *kmsg.JoinGroupRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.JoinGroupResponse)
	resp.Generation, resp.MemberID = -1, req.MemberID
	if err := c.authorize(ctx, req.Group, caller); err != nil {
		resp.ErrorCode = err.Code
		return resp
	}
	wait := make(chan joined, 1)
	c.mu.Lock()
	g, id, err := c.admit(req, caller, wait)
	c.mu.Unlock()
	reply := joined{err: err}
	if err == nil {
		reply = await(ctx, c, wait, func() joined {
			if m := g.members[id]; m != nil && m.joining == wait {
				// A new member has not been told its id, so it cannot rejoin under it.
				m.joining = nil
				if req.MemberID == "" && m.instance == nil {
					g.remove(m)
				}
			}
			return joined{err: kerr.CoordinatorNotAvailable}
		})
	}
	if reply.err == nil {
		size := 0
		for _, m := range reply.members {
			size += memberOverhead + len(m.ProtocolMetadata)
		}
		reply.err = c.reserve(ctx, req.Group, size, caller)
	}
	resp.ErrorCode = code(reply.err)
	if reply.err != nil {
		return resp
	}
	resp.MemberID, resp.Generation, resp.LeaderID = id, reply.generation, reply.leader
	resp.ProtocolType, resp.Protocol = &req.ProtocolType, &reply.protocol
	resp.Members, resp.SkipAssignment = reply.members, reply.skipAssignment
	for i, m := range resp.Members {
		resp.Members[i].ProtocolMetadata = caller.filterSubscription(req.ProtocolType, m.ProtocolMetadata)
	}
	return resp
}

func newMember(req *kmsg.JoinGroupRequest, caller Caller) (*member, *kerr.Error) {
	m := &member{
		id: req.MemberID, clientID: caller.ClientID, host: caller.Host, instance: req.InstanceID,
		session:   time.Duration(req.SessionTimeoutMillis) * time.Millisecond,
		rebalance: min(time.Duration(req.RebalanceTimeoutMillis)*time.Millisecond, maxRebalance),
		protocols: req.Protocols,
	}
	switch {
	case m.session < minSession || m.session > maxSession:
		return nil, kerr.InvalidSessionTimeout
	case req.ProtocolType == "" || len(req.ProtocolType) > maxNameBytes || len(m.protocols) == 0 || len(m.protocols) > maxProtocols:
		return nil, kerr.InconsistentGroupProtocol
	case m.size() > maxMemberBytes || len(orEmpty(m.instance)) > maxNameBytes:
		return nil, kerr.InvalidRequest
	}
	if m.rebalance <= 0 {
		m.rebalance = m.session // version 0 has one time-out for both
	}
	m.rebalance = max(m.rebalance, time.Second)
	if m.id == "" {
		// Clients' assignors order members by id, and Kafka's begin with the client id.
		m.id = strings.ToValidUTF8(m.clientID[:min(len(m.clientID), 200)], "") + "-" + rand.Text()
	}
	m.protocols = nil
	for _, p := range req.Protocols {
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	return m, nil
}

// admit puts a member in its group, replacing the entry from its previous join, if any.
func (c *Coordinator) admit(req *kmsg.JoinGroupRequest, caller Caller, wait chan joined) (*group, string, *kerr.Error) {
	g, err := c.findGroup(req.Group, caller)
	if err != nil {
		return nil, "", err
	}
	m, err := newMember(req, caller)
	if err != nil {
		return nil, "", err
	}
	if g == nil && c.deleting[req.Group] {
		return nil, "", kerr.CoordinatorLoadInProgress
	} else if g == nil {
		g = &group{c: c, name: req.Group, user: caller.User, state: preparing, protocolType: req.ProtocolType, members: map[string]*member{}}
	}
	old, growth := g.staticMember(req.InstanceID), m.size()
	if req.MemberID != "" {
		old, err = g.find(req.MemberID, req.InstanceID)
		if err != nil {
			return nil, "", err
		}
	}
	if old != nil {
		growth -= old.countedBytes
	}
	switch {
	case g.protocolType != req.ProtocolType, !slices.ContainsFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return g.allSupport(p.Name, old) }):
		return nil, "", kerr.InconsistentGroupProtocol
	case old == nil && len(g.members) >= maxGroupMembers, len(g.members) == 0 && len(c.groups) >= maxGroups:
		return nil, "", kerr.GroupMaxSizeReached
	case !c.memory.Fits(growth):
		c.warnFull(req.Group)
		return nil, "", kerr.GroupMaxSizeReached
	}
	if len(g.members) == 0 {
		c.groups[g.name] = g
		g.deadline.set(c, initialDelay, g.endJoin)
	}
	m.joining, g.members[m.id] = wait, m
	g.arrivals++
	m.arrival = g.arrivals
	if old == nil || !g.replaceMember(old, m, req.Version) {
		g.rebalance()
	}
	g.countMemory(m)
	g.renewSession(m)
	return g, m.id, nil
}

// replaceMember gives old's place to m. It returns false if the group must rebalance.
func (g *group) replaceMember(old, m *member, version int16) bool {
	m.arrival, m.assignment, m.instance = old.arrival, old.assignment, old.instance
	if m.id == old.id {
		old.answerJoin(joined{err: kerr.RebalanceInProgress})
		old.answerSync(synced{err: kerr.RebalanceInProgress})
		old.expiry.stop()
		m.countedBytes = old.countedBytes
		same := slices.EqualFunc(old.protocols, m.protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
			return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
		})
		// A leader joins a stable group again in order to assign the partitions again.
		if !same || g.state == preparing || g.state == stable && m.id == g.leader {
			return false
		}
		m.answerJoin(g.joinReply(m))
		return true
	}
	g.drop(old, kerr.FencedInstanceID)
	before, _ := old.metadata(g.protocol)
	after, supported := m.metadata(g.protocol)
	if g.state != stable || !supported || !sameTopics(g.protocolType, before, after) {
		return false
	}
	// A restarted leader must not assign. Before version 9 the only way to say
	// so is to name another leader.
	reply := g.joinReply(m)
	if g.leader == old.id {
		g.leader = m.id
		if version >= 9 {
			reply = g.joinReply(m)
			reply.skipAssignment = true
		}
	}
	m.answerJoin(reply)
	return true
}

func (c *Coordinator) sync(ctx context.Context, req *kmsg.SyncGroupRequest, caller Caller) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.SyncGroupResponse)
	wait := make(chan synced, 1)
	c.mu.Lock()
	m, err := c.assign(req, caller, wait)
	if err == nil {
		g := c.groups[req.Group]
		resp.ProtocolType, resp.Protocol = new(g.protocolType), new(g.protocol)
	}
	c.mu.Unlock()
	reply := synced{err: err}
	if err == nil {
		reply = await(ctx, c, wait, func() synced {
			if m.syncing == wait {
				m.syncing = nil
			}
			return synced{err: kerr.CoordinatorNotAvailable}
		})
	}
	if err := c.reserve(ctx, req.Group, len(reply.assignment), caller); err != nil {
		reply = synced{err: kerr.RebalanceInProgress}
	}
	resp.ErrorCode, resp.MemberAssignment = code(reply.err), caller.filterAssignment(orEmpty(resp.ProtocolType), reply.assignment)
	return resp
}

// assign registers a member as waiting for its assignment. If it is the leader, the
// assignments in its request go out to all members.
func (c *Coordinator) assign(req *kmsg.SyncGroupRequest, caller Caller, wait chan synced) (*member, *kerr.Error) {
	g, err := c.findGroup(req.Group, caller)
	if err != nil {
		return nil, err
	}
	m, err := g.currentMember(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
		return nil, err
	case req.ProtocolType != nil && *req.ProtocolType != g.protocolType, req.Protocol != nil && *req.Protocol != g.protocol:
		return nil, kerr.InconsistentGroupProtocol
	case g.state == preparing:
		return nil, kerr.RebalanceInProgress
	}
	if g.state == completing && m.id == g.leader {
		total := 0
		for _, a := range req.GroupAssignment {
			total += len(a.MemberAssignment)
			if len(a.MemberAssignment) > maxMemberBytes {
				return nil, kerr.InvalidRequest
			}
		}
		if !c.memory.Fits(total) {
			c.warnFull(req.Group)
			return nil, kerr.InvalidRequest
		}
		for _, a := range req.GroupAssignment {
			if other := g.members[a.MemberID]; other != nil {
				other.assignment = bytes.Clone(a.MemberAssignment)
				g.countMemory(other)
			}
		}
		g.state = stable
		g.deadline.stop()
		for _, other := range g.members {
			if other.syncing != nil {
				other.answerSync(synced{assignment: other.assignment})
				g.renewSession(other)
			}
		}
	}
	m.answerSync(synced{err: kerr.RebalanceInProgress})
	m.syncing = wait
	if g.state == stable {
		m.answerSync(synced{assignment: m.assignment})
	}
	return m, nil
}

func (c *Coordinator) heartbeat(req *kmsg.HeartbeatRequest, caller Caller) kmsg.Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	g, err := c.findGroup(req.Group, caller)
	if err == nil {
		_, err = g.currentMember(req.MemberID, req.InstanceID, req.Generation)
	}
	if err == nil && g.state == preparing {
		err = kerr.RebalanceInProgress
	}
	resp := req.ResponseKind().(*kmsg.HeartbeatResponse)
	resp.ErrorCode = code(err)
	return resp
}

func (c *Coordinator) leave(req *kmsg.LeaveGroupRequest, caller Caller) kmsg.Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	resp := req.ResponseKind().(*kmsg.LeaveGroupResponse)
	g, err := c.findGroup(req.Group, caller)
	resp.ErrorCode = code(err)
	if err != nil {
		return resp
	}
	leave := func(id string, instance *string) int16 {
		if g != nil && id == "" {
			if m := g.staticMember(instance); m != nil {
				id = m.id // an operator names a static member by its instance alone
			}
		}
		m, err := g.find(id, instance)
		if err == nil {
			g.remove(m)
		}
		return code(err)
	}
	if req.Version < 3 {
		resp.ErrorCode = leave(req.MemberID, nil)
	}
	for _, m := range req.Members {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: m.MemberID, InstanceID: m.InstanceID, ErrorCode: leave(m.MemberID, m.InstanceID)})
	}
	return resp
}
