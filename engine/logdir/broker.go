package logdir

import (
	"context"
	"slices"
	"strconv"
	"strings"
)

// Broker is the owner of a log directory, as its meta.properties names it.
type Broker struct {
	// ClusterID is empty if the file names no cluster.
	ClusterID string
	// ID is node.id, or broker.id under ZooKeeper, or -1 if the file has neither.
	ID int32
}

// Brokers returns the owners of the log directories, each once. It skips a
// meta.properties that it cannot read, which State reports.
func (d *Dirs) Brokers(ctx context.Context) []Broker {
	var brokers []Broker
	for _, dir := range d.dirs {
		if ctx.Err() != nil {
			break
		}
		owner, err := dir.owner.load()
		if err == nil && owner.exists() && !slices.Contains(brokers, owner.value) {
			brokers = append(brokers, owner.value)
		}
	}
	return brokers
}

func parseMetaProperties(data []byte) (Broker, error) {
	props, err := parseProperties(data)
	if err != nil {
		return Broker{}, err
	}
	id, err := strconv.ParseInt(strings.TrimSpace(props.GetString("node.id", props.GetString("broker.id", ""))), 10, 32)
	if err != nil {
		id = -1
	}
	return Broker{ClusterID: strings.TrimSpace(props.GetString("cluster.id", "")), ID: int32(id)}, nil
}
