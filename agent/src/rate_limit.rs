//! The one rate limiter: a token bucket, with time passed in as monotonic milliseconds.

/// Allows `burst` events at once, and then one each `period_ms`.
#[derive(Clone, Copy)]
pub struct RateLimit {
    pub burst: i64,
    pub period_ms: i64,
}

/// What is left of a [`RateLimit`]. It starts full.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenBucket {
    /// When it will be full again. `None` if it has never been used.
    full_at_ms: Option<i64>,
}

impl TokenBucket {
    /// The earliest time at which the next event is allowed.
    pub fn ready_at_ms(&self, limit: RateLimit) -> i64 {
        self.full_at_ms.map_or(i64::MIN, |full_at_ms| full_at_ms - (limit.burst - 1) * limit.period_ms)
    }

    /// Counts an event if it is allowed now, and tells whether it was.
    pub fn take(&mut self, limit: RateLimit, now_ms: i64) -> bool {
        if now_ms < self.ready_at_ms(limit) {
            return false;
        }
        self.full_at_ms = Some(self.full_at_ms.unwrap_or(now_ms).max(now_ms) + limit.period_ms);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_one_a_period_and_rest_earns_no_more_than_a_burst() {
        let limit = RateLimit { burst: 3, period_ms: 10 };
        let mut bucket = TokenBucket::default();
        let times = (-5..20).chain(1000..1005);
        let allowed: Vec<i64> = times.filter(|now_ms| bucket.take(limit, *now_ms)).collect();
        assert_eq!(allowed, [-5, -4, -3, 5, 15, 1000, 1001, 1002]);
        assert_eq!(bucket.ready_at_ms(limit), 1010);
    }
}
