package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/tierlog/tierlog/engine/internal/checkpoint"
	"github.com/tierlog/tierlog/engine/internal/segment"
	"github.com/tierlog/tierlog/engine/internal/vfs"
)

// Install builds a partition in a staging directory, and then atomically puts it in place of one
// that is missing or was never written to. It keeps a broker out meanwhile. fill writes the
// records; it must leave no transaction open, and must not close the Log. opts.TopicID is required,
// and a partition with another id is refused.
//
// A crash leaves the partition either untouched or complete, though perhaps without its
// checkpoints. The label identifies what fill writes. If the partition was already installed with
// that label, Install only writes the checkpoints, and does not call fill.
func Install(ctx context.Context, logDir, topic string, partition int32, label string, opts Options, fill func(*Log) error) error {
	opts, err := opts.withDefaults()
	if err := errors.Join(err, checkName(topic, partition), ctx.Err()); err != nil {
		return err
	}
	if label == "" || opts.TopicID == "" || opts.Replicated {
		return errors.New("installing a partition needs a label and Options.TopicID, and Options.Replicated must not be set")
	}
	dir, err := openLogDir(opts.fs, logDir)
	if err != nil {
		return err
	}
	defer dir.release()
	in := &installation{site: newSite(opts.fs, logDir, topic, partition), dir: dir, label: label}
	defer func() {
		for _, lock := range in.locks {
			_ = lock.Close() // nothing was written through it
		}
	}()
	l, err := in.begin(ctx, opts)
	if err != nil {
		return err
	}
	if l != nil {
		if err := in.build(ctx, l, fill); err != nil {
			return errors.Join(err, vfs.RemoveAll(in.fs, in.staging))
		}
		if err := in.swap(); err != nil {
			return errors.Join(err, in.clear())
		}
	}
	return in.finish()
}

type installation struct {
	*site
	dir   *logDir
	label string
	locks []io.Closer // on the old and the new directory; they stay valid through the swap
}

// begin returns the Log to fill, or nil if the partition is already installed. It holds the log
// directory's lock, so that it cannot remove the staging directory of a concurrent Install.
func (in *installation) begin(ctx context.Context, opts Options) (*Log, error) {
	lock, err := in.fs.LockDir(in.dir.path, true)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	in.locks, err = in.lock()
	if err != nil {
		return nil, err
	}
	if err := in.inspect(); err != nil {
		return nil, err
	}
	switch {
	case in.TopicID != "" && in.TopicID != opts.TopicID:
		return nil, fmt.Errorf("%s has topic id %s, not %s: it belongs to another topic of that name", in.path, in.TopicID, opts.TopicID)
	case in.Used && in.Label != in.label:
		return nil, fmt.Errorf("%s has been written to, and is not replaced", in.path)
	}
	if err := in.clear(); err != nil || in.Used {
		return nil, err
	}
	if err := in.fs.Mkdir(in.staging); err != nil {
		return nil, err
	}
	if err := vfs.Replace(in.fs, filepath.Join(in.staging, checkpoint.TopicIDFile), checkpoint.FormatTopicID(opts.TopicID)); err != nil {
		return nil, err
	}
	// This logDir has no lock of its own, since in.dir holds it. So its one reference is never released.
	dir := &logDir{fs: in.fs, path: in.dir.path, staging: in.staging, refs: 1, logs: map[*Log]*entries{}}
	return openLog(ctx, dir, in.name.Topic, in.name.Partition, opts)
}

// clear removes the staging directory. After a swap that is the old partition, so the swap must be
// durable before any file is removed.
func (in *installation) clear() error {
	if err := in.fs.SyncDir(in.dir.path); err != nil {
		return err
	}
	return vfs.RemoveAll(in.fs, in.staging)
}

// build leaves the new partition durable, as a broker's clean shutdown would.
func (in *installation) build(ctx context.Context, l *Log, fill func(*Log) error) error {
	in.locks, l.lock = append(in.locks, l.lock), io.NopCloser(nil)
	err := fill(l)
	if open := l.OpenTxns(); err == nil && len(open) > 0 {
		err = fmt.Errorf("%s is not installed, as producer %d's transaction would stay open for ever", in.path, open[0].ProducerID)
	}
	if err == nil {
		err = l.Roll(ctx)
	}
	if err := errors.Join(err, l.Close()); err != nil {
		return err
	}
	for _, suffix := range []string{segment.OffsetIndex, segment.TimeIndex} {
		if err := vfs.WriteFile(in.fs, segmentPath(in.staging, l.index.Base, suffix), nil); err != nil {
			return err
		}
	}
	in.receipt, in.unchanged = receipt{Label: in.label, Start: l.start, End: l.index.End}, true
	return vfs.ReplaceDurably(in.fs, filepath.Join(in.staging, receiptFile), in.receipt.format())
}

func (in *installation) swap() error {
	// The checkpoints may still have entries for a deleted topic of this name.
	if err := in.dir.forget(in.name); err != nil {
		return err
	}
	if !in.exists {
		return in.fs.Rename(in.staging, in.path)
	}
	if err := in.fs.Exchange(in.staging, in.path); err != nil {
		return fmt.Errorf("%w; the file system must be able to swap two directories, as ext4, XFS and APFS are", err)
	}
	return nil
}

// finish writes the checkpoints, and may be repeated. It never lowers one, and writes none if
// records were appended after the install. It does not set the cleaner checkpoint: a cleaner would
// then drop tombstones without removing the values that they delete.
func (in *installation) finish() error {
	if err := in.clear(); err != nil || !in.unchanged {
		return err
	}
	m, err := in.dir.read(in.name)
	if err != nil {
		return err
	}
	m[highWatermarkEntry], m[recoveryPointEntry], m[logStartEntry] = in.receipt.End, in.receipt.End, max(m[logStartEntry], in.receipt.Start)
	return in.dir.write(map[checkpoint.TopicPartition]checkpointOffsets{in.name: m})
}
