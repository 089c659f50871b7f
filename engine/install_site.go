package engine

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

const (
	receiptFile   = "tierlog-installed"
	receiptFormat = "label: %q\nstart: %d\nend: %d\n"
)

// receipt says what Install put into a partition's directory.
type receipt struct {
	Label      string
	Start, End int64
}

func (r receipt) format() []byte { return fmt.Appendf(nil, receiptFormat, r.Label, r.Start, r.End) }

func parseReceipt(data []byte) (r receipt, err error) {
	_, err = fmt.Sscanf(string(data), receiptFormat, &r.Label, &r.Start, &r.End)
	return r, err
}

// InstallSite is what Install would find in the partition's directory.
type InstallSite struct {
	// TopicID is empty if the partition is missing, or has no id.
	TopicID string
	// Used says that the partition has records, or once had some. Install does not replace it.
	Used bool
	// Label is that of the Install that filled it, unless it has been truncated since.
	Label string
	// Leftover is the size of an interrupted Install's files, which the next Install removes.
	Leftover int64
}

// InspectInstall reads a partition's directory, and writes nothing. The error
// matches ErrLocked if a running broker has locked the log directory, or another
// writer has locked the partition.
func InspectInstall(logDir, topic string, partition int32) (InstallSite, error) {
	if err := checkName(topic, partition); err != nil {
		return InstallSite{}, err
	}
	s, lockFile := newSite(vfs.OS, logDir, topic, partition), filepath.Join(logDir, checkpoint.LockFile)
	if _, err := s.fs.Stat(lockFile); err == nil {
		lock, err := s.fs.LockShared(lockFile)
		if errors.Is(err, ErrLocked) {
			err = fmt.Errorf("%s is %w by a running broker", logDir, ErrLocked)
		}
		if err != nil {
			return InstallSite{}, err
		}
		defer lock.Close()
	}
	locks, err := s.lock()
	for _, lock := range locks {
		defer lock.Close()
	}
	if err != nil {
		return InstallSite{}, err
	}
	err = s.inspect()
	return s.InstallSite, err
}

type site struct {
	InstallSite
	fs            vfs.FS
	name          checkpoint.TopicPartition
	path, staging string
	exists        bool
	receipt       receipt
	unchanged     bool // the log ends where the receipt says
}

// newSite names the staging directory as Kafka names a deleted replica, because a broker removes
// such a directory but refuses to start with any other unknown one. It must be inside the log
// directory, which is often the root of a mount. The name is always the same, so that a later
// Install recognizes a leftover.
func newSite(fsys vfs.FS, logDir, topic string, partition int32) *site {
	name := checkpoint.TopicPartition{Topic: topic, Partition: partition}
	sum := sha256.Sum256([]byte(receiptFile + dirName(name)))
	staging := fmt.Sprintf("%.200s-%d.%x%s", topic, partition, sum[:16], deleteSuffix)
	return &site{fs: fsys, name: name, path: filepath.Join(logDir, dirName(name)), staging: filepath.Join(logDir, staging)}
}

// lock keeps other writers out of the partition and the staging directory, if they exist. The
// caller closes the locks, even after an error.
func (s *site) lock() (locks []io.Closer, err error) {
	for _, path := range []string{s.path, s.staging} {
		lock, err := lockPartition(s.fs, path)
		if err == nil {
			locks = append(locks, lock)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return locks, err
		}
	}
	return locks, nil
}

func (s *site) inspect() (err error) {
	_, err = s.eachFile(s.staging, func(_ string, size int64) { s.Leftover += size })
	if err != nil {
		return err
	}
	var bytes, lastBase, lastSize int64
	s.exists, err = s.eachFile(s.path, func(name string, size int64) {
		// A broker turns a swap file into a segment when it starts.
		if base, suffix, _ := segment.ParseFileName(name); suffix == segment.Log || suffix == segment.Log+segment.Swap {
			bytes, lastBase, lastSize = bytes+size, base, size
		}
	})
	if err != nil {
		return err
	}
	s.TopicID, err = parseFile(s.fs, filepath.Join(s.path, checkpoint.TopicIDFile), checkpoint.ParseTopicID)
	if err != nil {
		return err
	}
	s.receipt, err = parseFile(s.fs, filepath.Join(s.path, receiptFile), parseReceipt)
	if err != nil {
		return err
	}
	switch {
	case s.receipt.Label == "":
		s.Used = bytes > 0 || lastBase > 0
	case lastBase < s.receipt.End: // it was truncated to follow a leader with fewer records
		s.Used = bytes > 0
	default:
		s.Used, s.Label, s.unchanged = true, s.receipt.Label, lastBase == s.receipt.End && lastSize == 0
	}
	return nil
}

// eachFile goes through a directory in the order of names, if it exists.
func (s *site) eachFile(dir string, visit func(name string, size int64)) (exists bool, err error) {
	names, err := s.fs.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	for _, name := range names {
		info, err := s.fs.Stat(filepath.Join(dir, name))
		if err != nil {
			return true, err
		}
		visit(name, info.Size())
	}
	return true, err
}
