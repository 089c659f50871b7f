package engine

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"path/filepath"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
	"github.com/tierlog/tierlog/engine/logdir"
)

// loadIdentity reads the partition's topic id, leader epochs and owner.
func (l *Log) loadIdentity() (err error) {
	l.topicID, err = parseFile(l.fs, filepath.Join(l.path, checkpoint.TopicIDFile), checkpoint.ParseTopicID)
	if err != nil {
		return err
	}
	l.epochs, err = parseFile(l.fs, filepath.Join(l.path, checkpoint.EpochFile), checkpoint.ParseEpochs)
	if err != nil {
		return err
	}
	l.owner, err = parseFile(l.fs, filepath.Join(l.path, checkpoint.OwnerFile), checkpoint.ParseOwner)
	return err
}

func (l *Log) checkTopicID() error {
	if l.topicID == "" {
		l.topicID = logdir.NoTopicID
	}
	if want := l.opts.TopicID; want != "" && want != l.topicID {
		return fmt.Errorf("%s has topic id %s, not %s: it belongs to another topic of that name", l.path, l.topicID, want)
	}
	return nil
}

// assignTopicID holds the log directory's lock, so that two partitions that are
// created at once get the same id.
func (l *Log) assignTopicID() error {
	lock, err := l.fs.LockDir(l.dir.path, true)
	if err != nil {
		return err
	}
	defer lock.Close()
	l.topicID = l.opts.TopicID
	if l.topicID == "" {
		l.topicID, err = l.dir.topicID(l.name.Topic)
		if err != nil {
			return err
		}
	}
	if l.topicID == "" {
		l.topicID = randomTopicID()
	}
	return vfs.ReplaceDurably(l.fs, filepath.Join(l.path, checkpoint.TopicIDFile), checkpoint.FormatTopicID(l.topicID))
}

// topicID returns the id that one of the topic's partitions has here, or "".
func (d *logDir) topicID(topic string) (string, error) {
	names, err := d.fs.List(d.path)
	if err != nil {
		return "", err
	}
	for _, name := range names {
		if t, _, ok := segment.ParseDirName(name); ok && t == topic {
			id, err := parseFile(d.fs, filepath.Join(d.path, name, checkpoint.TopicIDFile), checkpoint.ParseTopicID)
			if id != "" || err != nil {
				return id, err
			}
		}
	}
	return "", nil
}

// randomTopicID, like Kafka's, never begins with "-", which would read as a flag.
func randomTopicID() string {
	for {
		var uuid [16]byte
		_, _ = rand.Read(uuid[:]) // it never fails
		if id := base64.RawURLEncoding.EncodeToString(uuid[:]); id[0] != '-' {
			return id
		}
	}
}
