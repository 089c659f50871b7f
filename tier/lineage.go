package tier

import "context"

// Lineage is what it takes to compare an archived partition with a broker's log.
type Lineage struct {
	// PrunedBelow is the offset below which records were removed on purpose. The
	// offsets from there to the partition's start may never have been archived.
	PrunedBelow int64
	// End is where the archive ends.
	End int64
	// LastEpoch is the leader epoch of the offset before End, or -1 if it is not known.
	LastEpoch int32
}

// Lineage answers from the manifest alone.
func (p *Partition) Lineage(ctx context.Context) (Lineage, error) {
	head, history, err := p.reader.Current(ctx)
	if err != nil {
		return Lineage{}, err
	}
	lineage := Lineage{PrunedBelow: head.Doc.PrunedBelow(), End: history.End, LastEpoch: -1}
	for _, epoch := range history.Epochs {
		if epoch.Start < history.End {
			lineage.LastEpoch = epoch.Epoch
		}
	}
	return lineage, nil
}
