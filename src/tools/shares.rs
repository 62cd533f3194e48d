//! Divides a budget fairly among the parts of one reply.

/// Each part gets what it needs, or else as much as any other part.
pub fn fair_shares(needs: &[usize], budget: usize) -> Vec<usize> {
    let mut smallest_first: Vec<_> = (0..needs.len()).collect();
    smallest_first.sort_by_key(|&index| needs[index]);
    let mut shares = vec![0; needs.len()];
    let mut left = budget;
    for (served, index) in smallest_first.into_iter().enumerate() {
        shares[index] = needs[index].min(left / (needs.len() - served));
        left -= shares[index];
    }
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_part_is_cut_only_to_the_largest_share_of_a_spent_budget(
            needs in prop::collection::vec(0..5000_usize, 0..12),
            budget in 0..20_000_usize,
        ) {
            let shares = fair_shares(&needs, budget);
            let wanted: usize = needs.iter().sum();
            prop_assert_eq!(shares.iter().sum::<usize>(), wanted.min(budget));
            for (need, share) in needs.iter().zip(&shares) {
                let is_largest = shares.iter().all(|other| *other <= share + 1);
                prop_assert!(share == need || (share < need && is_largest));
            }
        }
    }
}
