package groups

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The states of a group, as Kafka spells them.
const (
	preparing  = "PreparingRebalance"
	completing = "CompletingRebalance"
	stable     = "Stable"
	empty      = "Empty"
	dead       = "Dead"
)

// memberOverhead is the memory counted for each member beside its own bytes.
const memberOverhead = 1024

// group exists while it has members. The coordinator's mutex guards it.
type group struct {
	c                      *Coordinator
	name, user             string
	state                  string
	generation             int32
	protocolType, protocol string
	leader                 string
	members                map[string]*member
	// arrivals numbers the members, so that the oldest becomes the leader.
	arrivals int
	// deadline ends the initial delay, or a phase of a rebalance.
	deadline alarm
}

type member struct {
	id, clientID, host string
	instance           *string
	arrival            int
	session, rebalance time.Duration
	protocols          []kmsg.JoinGroupRequestProtocol
	assignment         []byte
	countedBytes       int
	expiry             alarm
	// joining and syncing are set while that request waits for its one reply.
	joining chan joined
	syncing chan synced
	// stalled counts requests that wait for the store. Heartbeats queue behind them.
	stalled int
}

type joined struct {
	err              *kerr.Error
	generation       int32
	protocol, leader string
	members          []kmsg.JoinGroupResponseMember
	skipAssignment   bool
}

type synced struct {
	err        *kerr.Error
	assignment []byte
}

// alarm is a timer whose function runs with the coordinator's mutex held. Once it
// is stopped or set again, with that mutex held, the old function never runs.
type alarm struct{ timer *time.Timer }

func (a *alarm) set(c *Coordinator, d time.Duration, ring func()) {
	a.stop()
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if a.timer == timer {
			ring()
		}
	})
	a.timer = timer
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}

func (m *member) answerJoin(reply joined) {
	if m.joining != nil {
		m.joining <- reply
		m.joining = nil
	}
}

func (m *member) answerSync(reply synced) {
	if m.syncing != nil {
		m.syncing <- reply
		m.syncing = nil
	}
}

func (m *member) metadata(protocol string) (metadata []byte, supported bool) {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata, true
		}
	}
	return nil, false
}

func (m *member) size() int {
	n := memberOverhead + len(m.id) + len(m.clientID) + len(orEmpty(m.instance)) + len(m.assignment)
	for _, p := range m.protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// countMemory updates the coordinator's count of memory after m has changed.
func (g *group) countMemory(m *member) {
	g.c.memory.Add(m.size() - m.countedBytes)
	m.countedBytes = m.size()
}

func (g *group) ordered() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.arrival, b.arrival) })
}

// staticMember returns the member with that group.instance.id, or nil.
func (g *group) staticMember(instance *string) *member {
	if instance == nil {
		return nil
	}
	for _, m := range g.members {
		if m.instance != nil && *m.instance == *instance {
			return m
		}
	}
	return nil
}

// find returns the member that sent a request. g may be nil.
func (g *group) find(id string, instance *string) (*member, *kerr.Error) {
	if g == nil {
		return nil, kerr.UnknownMemberID
	}
	m := g.members[id]
	if instance != nil && (m == nil || m.instance == nil || *m.instance != *instance) {
		if g.staticMember(instance) != nil {
			return nil, kerr.FencedInstanceID
		}
		return nil, kerr.UnknownMemberID
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// currentMember is find for a request that must be of the current generation. Like a
// heartbeat, it renews the member's session.
func (g *group) currentMember(id string, instance *string, generation int32) (*member, *kerr.Error) {
	m, err := g.find(id, instance)
	if err != nil {
		return nil, err
	}
	if generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	g.renewSession(m)
	return m, nil
}

// renewSession restarts a member's session time-out.
func (g *group) renewSession(m *member) {
	m.expiry.set(g.c, m.session, func() {
		if m.joining != nil || m.syncing != nil || m.stalled > 0 {
			g.renewSession(m)
			return
		}
		g.c.opts.Logger.Info("a group member's session has expired", "group", g.name, "member", m.id)
		g.remove(m)
	})
}

// drop removes a member without a rebalance. The group goes with its last member.
func (g *group) drop(m *member, why *kerr.Error) {
	m.answerJoin(joined{err: why})
	m.answerSync(synced{err: why})
	m.expiry.stop()
	g.c.memory.Add(-m.countedBytes)
	delete(g.members, m.id)
	if len(g.members) == 0 {
		g.deadline.stop()
		delete(g.c.groups, g.name)
		g.c.noteUse(g.name)
	}
}

func (g *group) remove(m *member) {
	g.drop(m, kerr.UnknownMemberID)
	g.rebalance()
}

// timeout is the longest rebalance time-out of any member.
func (g *group) timeout() (d time.Duration) {
	for _, m := range g.members {
		d = max(d, m.rebalance)
	}
	return d
}

// rebalance makes all members join again, and begins a generation once they have.
func (g *group) rebalance() {
	if len(g.members) == 0 {
		return
	}
	if g.state != preparing {
		g.state = preparing
		for _, m := range g.members {
			if m.syncing != nil {
				m.answerSync(synced{err: kerr.RebalanceInProgress})
				g.renewSession(m)
			}
		}
		g.deadline.set(g.c, g.timeout(), g.endJoin)
	}
	for _, m := range g.members {
		if m.joining == nil {
			return
		}
	}
	if g.generation > 0 {
		g.endJoin()
	}
}

// endJoin begins a generation. A static member that is late keeps its place
// until its session ends; any other loses it.
func (g *group) endJoin() {
	var leader *member
	for _, m := range g.ordered() {
		if m.joining == nil && m.instance == nil {
			g.drop(m, kerr.UnknownMemberID)
		} else if m.joining != nil && leader == nil {
			leader = m
		}
	}
	if leader == nil {
		if len(g.members) > 0 {
			g.deadline.set(g.c, g.timeout(), g.endJoin)
		}
		return
	}
	g.generation++
	g.state, g.leader, g.protocol = completing, leader.id, g.chooseProtocol(leader)
	for _, m := range g.members {
		m.assignment = nil
		g.countMemory(m)
		if m.joining != nil {
			m.answerJoin(g.joinReply(m))
			g.renewSession(m)
		}
	}
	g.deadline.set(g.c, g.timeout(), func() {
		for _, m := range g.members {
			if m.syncing == nil {
				g.drop(m, kerr.UnknownMemberID)
			}
		}
		g.rebalance()
	})
}

// allSupport reports whether every member other than except supports a protocol.
func (g *group) allSupport(protocol string, except *member) bool {
	for _, m := range g.members {
		if _, ok := m.metadata(protocol); !ok && m != except {
			return false
		}
	}
	return true
}

// chooseProtocol picks the shared protocol that most members prefer. The leader breaks ties.
func (g *group) chooseProtocol(leader *member) (best string) {
	votes := map[string]int{}
	for _, p := range leader.protocols {
		if g.allSupport(p.Name, nil) {
			votes[p.Name] = 0
		}
	}
	for _, m := range g.members {
		for _, p := range m.protocols {
			if _, ok := votes[p.Name]; ok {
				votes[p.Name]++
				break
			}
		}
	}
	most := 0
	for _, p := range leader.protocols {
		if votes[p.Name] > most {
			best, most = p.Name, votes[p.Name]
		}
	}
	return best
}

func (g *group) joinReply(m *member) joined {
	reply := joined{generation: g.generation, protocol: g.protocol, leader: g.leader}
	if m.id == g.leader {
		for _, other := range g.ordered() {
			metadata, _ := other.metadata(g.protocol)
			reply.members = append(reply.members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instance, ProtocolMetadata: metadata})
		}
	}
	return reply
}
