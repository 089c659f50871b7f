package memory

// Quota is the part of a budget that long-lived state may take. Such state cannot wait
// for memory, so it is counted at once, and later claims wait until the budget is met again.
type Quota struct {
	claim *Claim
	limit int64
}

// NewQuota returns a quota of so many sixteenths of the budget. All quotas together must
// stay within five, so that a large claim can always be granted in the end.
func (b *Budget) NewQuota(sixteenths int64) *Quota {
	return &Quota{claim: b.NewClaim(), limit: b.size / 16 * sixteenths}
}

// Limit is the quota's size in bytes.
func (q *Quota) Limit() int64 { return q.limit }

// InUse is how much of the quota is taken.
func (q *Quota) InUse() int64 {
	b := q.claim.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return q.claim.size
}

// Fits reports whether the quota has room for the given bytes, which may be negative.
func (q *Quota) Fits(bytes int) bool { return bytes <= 0 || q.InUse()+int64(bytes) <= q.limit }

// TryAdd is Fits and Add as one step, for callers that share no lock.
func (q *Quota) TryAdd(bytes int) bool {
	b := q.claim.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	fits := q.claim.size+int64(bytes) <= q.limit
	if fits {
		b.add(q.claim, int64(bytes))
	}
	return fits
}

// Add counts the given bytes, or gives them back if they are negative.
func (q *Quota) Add(bytes int) {
	b := q.claim.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(q.claim, int64(bytes))
	if bytes < 0 {
		b.admit()
	}
}
