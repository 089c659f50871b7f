package catalog

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// Replica is a partition in a log directory, as it was when it was listed.
type Replica struct {
	ID    tier.PartitionID
	Files *logdir.Partition
	State logdir.State
	// Err says why State and the topic id are unknown. Resolve must not be given such a replica.
	Err error
}

// Replicas lists the replicas of the topics that wants accepts. dirs may be nil. If a
// log directory cannot be read, it returns the error and the replicas of the others.
func Replicas(ctx context.Context, dirs *logdir.Dirs, wants func(topic string) bool) (replicas []Replica, err error) {
	if dirs == nil {
		return nil, nil
	}
	all, err := dirs.Partitions(ctx)
	for _, files := range all {
		if topic, number := files.Name(); wants(topic) {
			state, err := files.State(ctx)
			replicas = append(replicas, Replica{tier.PartitionID{Topic: topic, TopicID: state.TopicID, Partition: number}, files, state, err})
		}
	}
	return replicas, err
}

// Partition is an open partition. It needs no closing.
type Partition struct {
	ID tier.PartitionID
	// Reader reads Archived and then Replica, as one log. One of the two may be nil.
	Reader   record.Reader
	Archived *tier.Partition
	Replica  *logdir.Partition
	// Joined is Reader if there are both.
	Joined *tier.Joined
}

// Open opens a partition. Either archive or replica may be nil, and with a replica
// the partition need not be archived. The error matches logdir.ErrChanged if the
// replica's topic was deleted and re-created since it was listed.
func Open(ctx context.Context, archive *tier.Archive, id tier.PartitionID, replica *logdir.Partition) (p Partition, err error) {
	p = Partition{ID: id, Replica: replica}
	if archive != nil {
		p.Archived, err = archive.Partition(ctx, id)
		p.Reader = p.Archived
	}
	if replica == nil || err != nil && !NotArchived(err) {
		return p, err
	}
	// A reader keeps the topic id that its first call finds, so make that call before comparing ids.
	p.Reader = replica.Reader()
	if err := p.Reader.Wait(ctx, -1); err != nil {
		return p, err
	}
	state, err := replica.State(ctx)
	if err == nil && state.TopicID != id.TopicID {
		err = fmt.Errorf("%w: %s now belongs to another topic of that name", logdir.ErrChanged, replica.Path())
	}
	if p.Archived != nil {
		p.Joined = p.Archived.Join(p.Reader)
		p.Reader = p.Joined
	}
	return p, err
}

// OpenWithInfo opens an archived partition, and describes it.
func OpenWithInfo(ctx context.Context, archive *tier.Archive, id tier.PartitionID) (*tier.Partition, tier.PartitionInfo, error) {
	archived, err := archive.Partition(ctx, id)
	if err != nil {
		return nil, tier.PartitionInfo{}, err
	}
	info, err := archived.Info(ctx)
	return archived, info, err
}
